"""Manifests that are tables, in which one column has the keys."""

import csv
import io
from collections.abc import Iterator, Mapping
from typing import Any

from ._client import Client
from ._errors import SampleError


def with_keys_of_column(client: Client, source: Mapping[str, Any]) -> Mapping[str, Any]:
    """`source` with the keys in place of its `manifest` and `manifest_column`, if it has those."""
    fields = dict(source)
    column = fields.pop("manifest_column", None)
    if column is None:
        return source
    if "manifest" not in fields:
        raise ValueError("manifest_column= names a column of manifest=, which is not given")
    bucket, name = fields["bucket"], fields.pop("manifest")
    [body] = client.read(bucket, [name])
    is_parquet = body.startswith(b"PAR1") and body.endswith(b"PAR1")
    cells = _parquet_cells(body, column) if is_parquet else _csv_cells(body, column, name)
    try:
        places: list[str] = []
        keys = []
        for place, cell in cells:
            places[1:] = [place]  # Those of the first key and of the last.
            keys.append(_key(cell, place, bucket))
        if fields["format"] == "objects":
            for place, key in zip(places, keys[:1] + keys[-1:], strict=False):
                _check_object(client, fields, place, key)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"cannot read the manifest {name}: {error}") from error
    return fields | {"keys": keys}


def _check_object(client: Client, fields: Mapping[str, Any], place: str, key: str) -> None:
    """A table's first or last row may be no sample, such as a row of totals."""
    suffixes = tuple(suffix.lower() for suffix in fields.get("suffixes") or [""])
    if not key.lower().endswith(suffixes):
        return
    try:
        client.read(fields["bucket"], [key])
    except SampleError as error:
        raise ValueError(f"{place} must name an object by its whole key: {error}") from error


def _csv_cells(body: bytes, column: str, name: str) -> Iterator[tuple[str, object]]:
    text = io.StringIO(body.decode("utf-8-sig"), newline="")
    rows = csv.DictReader(
        text, delimiter="\t" if name.lower().endswith(".tsv") else ",", strict=True
    )
    _check_column(column, list(rows.fieldnames or ()))
    try:
        for row in rows:
            if None in row:
                raise ValueError(f"line {rows.line_num} has more fields than the header")
            if any(cell and not cell.isspace() for cell in row.values()):
                yield f"line {rows.line_num}", row[column]
    except csv.Error as error:
        raise ValueError(f"line {rows.reader.line_num}: {error}") from error


def _parquet_cells(body: bytes, column: str) -> Iterator[tuple[str, object]]:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(io.BytesIO(body))
    _check_column(column, file.schema_arrow.names)
    for number, cell in enumerate(file.read([column])[column].to_pylist()):
        yield f"row {number}", cell


def _check_column(column: str, columns: list[str]) -> None:
    if columns.count(column) != 1:
        raise ValueError(
            f"it needs one column named {column!r}, and has {columns}. In text, line 1 names the "
            "columns, which are separated by commas, or by tabs in a .tsv file"
        )


def _key(cell: object, place: str, bucket: str) -> str:
    if not isinstance(cell, str) or not cell or cell != cell.strip():
        raise ValueError(f"{place} has {cell!r}, not a key without spaces around it")
    key = cell.removeprefix(f"s3://{bucket}/")
    if "://" in key:
        raise ValueError(f"{place} names {cell}, which is not in the bucket {bucket}")
    return key
