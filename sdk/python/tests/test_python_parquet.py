"""`ParquetDataset`, whose rows are compared with what pyarrow reads."""

import datetime
import io
import random

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tables
import torch
from samples import unique, write
from trainer import flat, in_plan_order, through_a_file

import awning


def parquet(table, **options):
    buffer = io.BytesIO()
    pq.write_table(table, buffer, **options)
    return buffer.getvalue()


def upload(origin, files):
    return f"s3://{write(origin, unique('data'), files)}"


def assert_reads_as_pyarrow(origin, bodies, columns=None):
    url = upload(origin, {f"{number}.parquet": body for number, body in enumerate(bodies)})
    expected = flat(pq.read_table(io.BytesIO(it), columns=columns).to_pylist() for it in bodies)
    data = awning.ParquetDataset(url, columns=columns)
    assert len(data) == len(expected)
    for found, row in zip(data.__getitems__(range(len(data))), expected, strict=True):
        # The text tells apart what `==` does not: types, time zones and the order of columns.
        assert repr(found) == repr(row)


@pytest.mark.parametrize(
    "kind", [*tables.LEAVES, *tables.COLUMNS, pa.list_(pa.int16(), 3)], ids=str
)
def test_a_column_of_each_type_equals_what_pyarrow_reads(proxy, origin, kind):
    table = tables.table_of(random.Random(str(kind)), [kind] * 4, 30)
    assert_reads_as_pyarrow(origin, [parquet(table)])


@pytest.mark.parametrize("seed", range(40))
def test_rows_of_random_types_and_options_equal_what_pyarrow_reads(proxy, origin, seed):
    chance = random.Random(seed)
    kinds = [tables.random_type(chance, chance.randrange(4)) for _ in range(5)]
    shared = {"use_compliant_nested_type": seed % 2 == 0, "store_schema": seed % 3 != 0}
    shared["store_decimal_as_integer"] = seed % 5 == 0
    bodies = [
        parquet(tables.table_of(chance, kinds, rows), **shared, **tables.random_options(chance))
        for rows in (chance.randint(1, 150), 0, chance.randint(1, 20))
    ]
    chosen = [f"column {number}" for number in chance.sample(range(5), 3)]
    assert_reads_as_pyarrow(origin, bodies, chance.choice([None, chosen]))


@pytest.mark.parametrize("codec", tables.CODECS)
def test_images_in_a_row_group_larger_than_the_cache_are_read(serve, origin, monkeypatch, codec):
    monkeypatch.setenv("AWNING_ENDPOINT", serve(origin, memory="4MiB").url)
    chance = random.Random(0)
    images = [{"bytes": chance.randbytes(100) * 300, "path": f"{at}.jpg"} for at in range(200)]
    table = pa.table({"image": pa.array(images, tables.IMAGE), "label": range(200)})
    assert_reads_as_pyarrow(origin, [parquet(table, compression=codec, write_batch_size=16)])


def test_other_encodings_equal_what_pyarrow_reads(proxy, origin):
    kinds = [pa.int64(), pa.string(), pa.binary(), pa.float32(), pa.bool_()]
    names = ["DELTA_BINARY_PACKED", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"]
    encodings = {f"column {n}": it for n, it in enumerate([*names, "BYTE_STREAM_SPLIT", "RLE"])}
    table = tables.table_of(random.Random(0), kinds, 300)
    assert_reads_as_pyarrow(
        origin, [parquet(table, use_dictionary=False, column_encoding=encodings)]
    )


def test_a_file_as_spark_writes_it_equals_what_pyarrow_reads(proxy, origin):
    moments = [
        datetime.datetime(1969, 7, 20, 20, 17, 40, 123456),
        None,
        datetime.datetime(2024, 2, 29),
    ]
    table = pa.table({"at": moments, "history": [moments, None, []]})
    body = parquet(table, flavor="spark", version="1.0", store_schema=False)
    assert pq.ParquetFile(io.BytesIO(body)).schema.column(0).physical_type == "INT96"
    files = {"part-0.snappy.parquet": body, "_SUCCESS": b"", ".part-0.snappy.parquet.crc": b"crc"}
    url = upload(origin, {f"table.parquet/{name}": file for name, file in files.items()})
    rows = list(awning.ParquetDataset(f"{url}/table.parquet"))
    assert repr(rows) == repr(pq.read_table(io.BytesIO(body)).to_pylist())


def test_files_that_pandas_writes_may_differ_in_their_metadata(proxy, origin):
    def frame(first, count):
        numbers = range(first, first + count)
        columns = {
            "kind": pd.Categorical([f"kind {at % 2}" for at in numbers]),
            "maybe": pd.array([at or None for at in numbers], dtype="Int64"),
            "at": pd.date_range("2024-03-30", periods=count, tz="Europe/Paris"),
            "text": [str(at) for at in numbers],
        }
        return pd.DataFrame(columns, index=numbers)

    assert_reads_as_pyarrow(origin, [frame(0, 3).to_parquet(), frame(3, 5).to_parquet()])
    assert_reads_as_pyarrow(origin, [frame(0, 3).set_index("text").to_parquet()])


@pytest.fixture(scope="module")
def numbers(origin):
    """Four files of 250 rows, whose column `n` is the row's id."""
    files = {}
    for file in range(4):
        ids = range(250 * file, 250 * (file + 1))
        table = pa.table({"n": ids, "padding": [random.Random(at).randbytes(2000) for at in ids]})
        files[f"rows/{file}.parquet"] = parquet(table, row_group_size=10)
    return f"{upload(origin, files)}/rows"


def number_in(key, row):
    assert key == f"rows/{row['n'] // 250}.parquet#{row['n'] % 250}"
    return row["n"]


def test_files_are_named_by_folder_file_or_pattern(proxy, numbers):
    assert list(awning.ParquetDataset(f"{numbers}/3.parquet", number_in))[:2] == [750, 751]
    data = awning.ParquetDataset(f"{numbers}/{{2,0}}.parquet", number_in, columns=["n"])
    assert (len(data), data[249], data[250]) == (500, 749, 0)
    assert data.keys[249:251] == ["rows/2.parquet#249", "rows/0.parquet#0"]


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_stream_epoch_gives_each_row_once_by_row_group(small_proxy, numbers, start_method):
    data = awning.ParquetDataset(numbers, number_in)
    options = {"num_workers": 1, "multiprocessing_context": start_method}
    loader = awning.DataLoader(data, 50, sampling="stream", **options)
    assert sorted(torch.cat(list(loader)).tolist()) == list(range(1000))
    assert loader.stats["origin_requests"] < 300


def test_a_split_resumes_on_another_number_of_ranks_after_a_restart(small_proxy, numbers):
    def ranks(world):
        generator = torch.Generator().manual_seed(0)
        data = awning.ParquetDataset(numbers, number_in)
        part, _ = torch.utils.data.random_split(data, [900, 100], generator)
        options = {"sampling": "stream", "run": "rows", "world": world, "collate_fn": list}
        return [awning.DataLoader(part, 20, rank=rank, **options) for rank in range(world)]

    loaders = ranks(2)
    passes = [iter(loader) for loader in loaders]
    done = in_plan_order([[next(batches) for _ in range(5)] for batches in passes])
    state = through_a_file(loaders[0].state_dict())
    small_proxy.restart()
    loaders = ranks(3)
    for loader in loaders:
        loader.load_state_dict(state)
    rest = in_plan_order([list(loader) for loader in loaders])
    assert sorted(done + rest) == sorted(loaders[0].dataset.indices)


def test_bad_files_are_refused_by_name_before_training(proxy, origin):
    good = parquet(pa.table({"a": [1]}))
    for files, columns, message in (
        ({"0.parquet": good, "1.parquet": parquet(pa.table({"a": ["x"]}))}, None, r"1\.parquet"),
        ({"0.parquet": good, "cut.parquet": good[:-9]}, None, r"cut\.parquet"),
        ({"rows.jsonl": b'{"a": 1}\n' * 9}, None, r"rows\.jsonl"),
        ({"0.parquet": good}, ["label"], "label"),
    ):
        with pytest.raises(awning.AwningError, match=message):
            awning.ParquetDataset(upload(origin, files), columns=columns)
