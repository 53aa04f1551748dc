"""Random Arrow tables, and random ways to write them as Parquet."""

import datetime
import decimal
import uuid

import pyarrow as pa

CODECS = ["none", "snappy", "gzip", "brotli", "zstd", "lz4"]
IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
LEAVES = [
    pa.bool_(),
    *(getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *(pa.float16(), pa.float32(), pa.float64()),
    *(pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), pa.binary(5)),
    *(pa.date32(), pa.time32("ms"), pa.time64("us"), pa.duration("ms")),
    *(pa.timestamp("ms"), pa.timestamp("us", "Europe/Paris"), pa.timestamp("ns", "UTC")),
    *(pa.decimal128(7, 2), pa.decimal128(30, 6), pa.decimal256(50, 3)),
    IMAGE,
]
# pyarrow builds these from Python's values only as whole columns.
COLUMNS = [
    *(pa.null(), pa.string_view(), pa.binary_view(), pa.date64(), pa.timestamp("s")),
    *(pa.dictionary(pa.int32(), pa.string()), pa.uuid(), pa.json_()),
]


def random_type(chance, depth):
    if depth == 0:
        return chance.choice(LEAVES)
    inner = [random_type(chance, chance.randrange(depth)) for _ in range(3)]
    return chance.choice(
        [
            pa.list_(inner[0]),
            pa.large_list(inner[0]),
            pa.map_(chance.choice([pa.string(), pa.int32()]), inner[0]),
            pa.struct([(f"f{number}", kind) for number, kind in enumerate(inner)]),
        ]
    )


def random_value(chance, kind, nulls):
    types = pa.types
    if chance.random() < nulls or types.is_null(kind):
        return None
    count = chance.choice([0, 1, 2, 5])
    if types.is_struct(kind):
        return {field.name: random_value(chance, field.type, nulls) for field in kind}
    if types.is_map(kind):
        keys = [str(n) if kind.key_type == pa.string() else n for n in range(count)]
        return [(key, random_value(chance, kind.item_type, nulls)) for key in keys]
    if types.is_dictionary(kind):
        return chance.choice(["cat", "dog", ""])
    if hasattr(kind, "value_type"):
        count = getattr(kind, "list_size", count)
        return [random_value(chance, kind.value_type, nulls) for _ in range(count)]
    return random_leaf(chance, kind, count)


def random_leaf(chance, kind, count):
    types = pa.types
    if kind == pa.uuid():
        return uuid.UUID(int=chance.getrandbits(128)).bytes
    if kind == pa.json_():
        return f'{{"n": {count}}}'
    if types.is_boolean(kind):
        return chance.random() < 0.5
    if types.is_integer(kind):
        lowest = -(1 << kind.bit_width - 1) if types.is_signed_integer(kind) else 0
        return lowest + chance.getrandbits(kind.bit_width)
    if types.is_floating(kind):
        return chance.choice([chance.gauss(0, 100), 0.0, float("inf")])
    if types.is_decimal(kind):
        digits = chance.randrange(1 - 10**kind.precision, 10**kind.precision)
        return decimal.Decimal(f"{digits}e-{kind.scale}")
    if types.is_date(kind):
        return datetime.date(1900, 1, 1) + datetime.timedelta(chance.randrange(70_000))
    if types.is_temporal(kind):
        return chance.randrange(86_400_000) * (1 if types.is_time(kind) else chance.choice([-1, 9]))
    if "string" in str(kind):
        return "".join(chance.choices("abc é고\0", k=count * 4))
    return chance.randbytes(getattr(kind, "byte_width", 0) if "fixed" in str(kind) else count * 9)


def table_of(chance, kinds, rows):
    columns = {}
    for number, kind in enumerate(kinds):
        # Parquet has no way to write a missing list of a fixed size.
        nulls = 0 if pa.types.is_fixed_size_list(kind) else chance.choice([0, 0, 0.2, 0.9])
        values = [random_value(chance, kind, nulls) for _ in range(rows)]
        columns[f"column {number}"] = pa.array(values, kind)
    return pa.table(columns)


def random_options(chance):
    return {
        "compression": chance.choice(CODECS),
        "row_group_size": chance.choice([1, 7, 100, 10_000]),
        "data_page_size": chance.choice([64, 1 << 20]),
        "write_batch_size": chance.choice([8, 1024]),
        "data_page_version": chance.choice(["1.0", "2.0"]),
        "use_dictionary": chance.random() < 0.5,
        "write_statistics": chance.random() < 0.5,
        "write_page_index": chance.random() < 0.5,
        "write_page_checksum": chance.random() < 0.5,
    }
