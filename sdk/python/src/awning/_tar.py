"""The members of one tar sample. `tarfile` would cost more than reading the sample does."""

import re
import struct

_BLOCK = 512
_HEADER = struct.Struct("100s24x12s20xB")  # The name, the size and the type.
_PAX_HEADER, _LONG_NAME = b"xL"
_META = re.compile(rb"(\./)?__[^/]*__/")
_FILE_TYPES = b"0\x007"


def members(sample: bytes) -> dict[str, bytes]:
    """The files in `sample` by extension: what follows the first dot of the file's name.

    Files that belong to no sample, such as `README` or `__meta__/info.json`, may lie among them.
    """
    found: dict[str, bytes] = {}
    overrides: dict[bytes, bytes] = {}
    offset = 0
    while offset + _BLOCK <= len(sample):
        name, size_field, kind = _HEADER.unpack_from(sample, offset)
        if kind == 0 and not any(sample[offset + 124 : offset + 157]):
            break
        size = int(overrides[b"size"]) if b"size" in overrides else _number(size_field)
        offset += _BLOCK
        body = sample[offset : offset + size]
        if len(body) < size:
            raise ValueError("a tar member is cut short")
        offset += size + -size % _BLOCK
        if kind == _PAX_HEADER:
            overrides |= _pax_records(body)
        elif kind == _LONG_NAME:
            overrides[b"path"] = body.rstrip(b"\0")
        else:
            path = overrides.get(b"path") or name.partition(b"\0")[0]
            folder, _, file = path.rpartition(b"/")
            stem, dot, extension = file.partition(b".")
            if kind in _FILE_TYPES and stem and dot and not (folder and _META.match(path)):
                found[extension.decode().lower()] = body
            overrides = {}
    return found


def _number(field: bytes) -> int:
    if field[0] & 0x80:  # GNU's base 256, for what octal cannot hold.
        return int.from_bytes(field[1:], "big")
    return int(field.strip(b" \0") or b"0", 8)


def _pax_records(body: bytes) -> dict[bytes, bytes]:
    """Records are `LENGTH NAME=VALUE\\n`, where the length counts the whole record."""
    records = {}
    while body:
        digits = body.partition(b" ")[0]
        length = int(digits)
        if length <= len(digits):
            raise ValueError("a pax header is malformed")
        name, _, value = body[len(digits) + 1 : length - 1].partition(b"=")
        records[name] = value
        body = body[length:]
    return records
