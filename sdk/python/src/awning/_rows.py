"""A Parquet row as `/batch` sends it, turned into the values that pyarrow would give.

The schema is compiled once into functions. Each takes the row's bytes and an offset, and returns
a value and the offset after it.
"""

import base64
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

Read = Callable[[bytes, int], tuple[Any, int]]

_LENGTH = struct.Struct("<I")
_LIST_HEADER = struct.Struct("<IB")
# The codes of `struct`, by the names that pyarrow gives these types.
_NUMBERS = {
    "bool": "?",
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "uint8": "B",
    "uint16": "H",
    "uint32": "I",
    "uint64": "Q",
    "halffloat": "e",
    "float": "f",
    "double": "d",
}


@cache
def row_decoder(schema: str) -> Callable[[bytes], dict[str, Any]]:
    """The decoder for rows of the schema that `/job` gave."""
    import pyarrow

    read = _struct(list(pyarrow.ipc.open_stream(base64.b64decode(schema)).schema))

    def decode(body: bytes) -> Any:
        row, end = read(body, 0)
        if end != len(body):
            raise ValueError(f"the row has {len(body)} bytes, but its values take {end}")
        return row

    return decode


def _reader(kind: Any) -> Read:
    import pyarrow
    from pyarrow import types

    name = str(kind)
    if isinstance(kind, pyarrow.BaseExtensionType):
        from_storage = pyarrow.ExtensionScalar.from_storage
        return _converted(_reader(kind.storage_type), lambda it: from_storage(kind, it).as_py())
    if name in _NUMBERS:
        return _number(struct.Struct(f"<{_NUMBERS[name]}"))
    if name in ("string", "large_string", "string_view"):
        return _text
    if name in ("binary", "large_binary", "binary_view"):
        return _binary
    if types.is_null(kind):
        return lambda _, at: (None, at)
    if types.is_dictionary(kind):
        return _reader(kind.value_type)
    if types.is_struct(kind):
        return _struct(list(kind))
    if types.is_map(kind):
        entry = _struct([kind.key_field, kind.item_field])
        return _list(_converted(entry, lambda it: tuple(it.values())), None)
    if hasattr(kind, "value_type"):
        return _list(_reader(kind.value_type), _NUMBERS.get(str(kind.value_type)))
    return _fixed_width(kind)


def _number(layout: struct.Struct) -> Read:
    unpack, size = layout.unpack_from, layout.size
    return lambda body, at: (unpack(body, at)[0], at + size)


def _binary(body: bytes, at: int) -> tuple[bytes, int]:
    end = at + 4 + _LENGTH.unpack_from(body, at)[0]
    return body[at + 4 : end], end


def _text(body: bytes, at: int) -> tuple[str, int]:
    end = at + 4 + _LENGTH.unpack_from(body, at)[0]
    return body[at + 4 : end].decode(), end


def _fixed_width(kind: Any) -> Read:
    """Dates, times, decimals and the like, whose Python values pyarrow chooses."""
    import pyarrow

    size = kind.bit_width // 8

    def read(body: bytes, at: int) -> tuple[Any, int]:
        buffers = [None, pyarrow.py_buffer(body[at : at + size])]
        return pyarrow.Array.from_buffers(kind, 1, buffers)[0].as_py(), at + size

    return read


def _struct(fields: Sequence[Any]) -> Read:
    readers = [(field.name, _reader(field.type)) for field in fields]

    def read(body: bytes, at: int) -> tuple[dict[str, Any], int]:
        values: dict[str, Any] = {}
        for name, read_value in readers:
            values[name], at = read_value(body, at + 1) if body[at] else (None, at + 1)
        return values, at

    return read


def _list(read_item: Read, number_code: str | None) -> Read:
    def read(body: bytes, at: int) -> tuple[list[Any], int]:
        count, has_nulls = _LIST_HEADER.unpack_from(body, at)
        at += _LIST_HEADER.size
        if number_code and not has_nulls:
            layout = struct.Struct(f"<{count}{number_code}")
            return list(layout.unpack_from(body, at)), at + layout.size
        items = []
        for _ in range(count):
            if not has_nulls:
                item, at = read_item(body, at)
            else:
                item, at = read_item(body, at + 1) if body[at] else (None, at + 1)
            items.append(item)
        return items, at

    return read


def _converted(read_value: Read, convert: Callable[[Any], Any]) -> Read:
    def read(body: bytes, at: int) -> tuple[Any, int]:
        value, at = read_value(body, at)
        return convert(value), at

    return read
