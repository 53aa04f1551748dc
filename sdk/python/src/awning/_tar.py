"""The members of one tar sample. `tarfile` would cost more than reading the sample does."""

_BLOCK = 512
_FILE_TYPES = b"0\x007"


def members(sample: bytes) -> dict[str, bytes]:
    """The files in `sample` by extension: what follows the first dot of the file's name."""
    found: dict[str, bytes] = {}
    overrides: dict[bytes, bytes] = {}
    offset = 0
    while offset + _BLOCK <= len(sample) and sample[offset + 124 : offset + 157].strip(b"\0"):
        header = sample[offset : offset + _BLOCK]
        kind = header[156:157]
        size = int(overrides[b"size"]) if b"size" in overrides else _number(header[124:136])
        offset += _BLOCK
        body = sample[offset : offset + size]
        if len(body) < size:
            raise ValueError("a tar member is cut short")
        offset += size + -size % _BLOCK
        if kind == b"x":
            overrides |= _pax_records(body)
        elif kind == b"L":
            overrides[b"path"] = body.rstrip(b"\0")
        else:
            path = overrides.get(b"path") or header[:100].partition(b"\0")[0]
            stem, _, extension = path.rpartition(b"/")[2].partition(b".")
            if kind in _FILE_TYPES and stem:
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
