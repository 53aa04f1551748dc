"""Jobs whose samples are Parquet rows. The Python package's tests compare them with pyarrow's."""

import base64
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import Job, chunks, frames, shard, unique, write
from sharded import BUCKET, dataset, parquet, parquet_data, refusal, row

from harness import KIB, MIB
from harness.store import noise

TABLE = pa.table({"id": [1, 2, None], "text": ["one", None, "é"]})
ROWS = [row(1, b"one"), row(2, None), row(None, "é".encode())]
GOOD = parquet(TABLE)


@pytest.fixture
def define(proxy, origin):
    def define(objects, **fields):
        return Job(proxy.s3, write(origin, unique("data"), objects), format="parquet", **fields)

    return define


def everything(job):
    return job.read(list(range(len(job.keys))))


def schema_of(job):
    return pa.ipc.open_stream(base64.b64decode(job.send().ok().json()["schema"])).schema


def test_ids_follow_the_files_and_then_the_rows(define):
    objects = {"b.parquet": GOOD, "a.parquet": parquet(TABLE[1:], row_group_size=1)}
    job = define(objects | {"aa.parquet": parquet(TABLE[:0])})
    assert job.keys == ["a.parquet#0", "a.parquet#1", "b.parquet#0", "b.parquet#1", "b.parquet#2"]
    assert everything(job) == ROWS[1:] + ROWS
    assert schema_of(job) == TABLE.schema
    assert [frame.body for frame in frames(job.post("/batch", keys=["b.parquet#1"]))] == [ROWS[1]]


def test_columns_come_in_the_order_that_was_asked_for(define):
    job = define({"a.parquet": GOOD}, columns=["text", "id"])
    assert schema_of(job).names == ["text", "id"]
    assert job.read([0]) == [row(b"one", 1)]


def test_jobs_with_other_columns_never_get_each_others_rows(proxy, define):
    both = define({"a.parquet": GOOD})
    bucket = both.definition["bucket"]
    for _ in ("miss", "hit"):
        assert both.read([0]) == [ROWS[0]]
        for columns, expected in (["id"], row(1)), (["text", "id"], row(b"one", 1)):
            assert Job(proxy.s3, bucket, format="parquet", columns=columns).read([0]) == [expected]


def test_nested_values_are_framed_as_documented(define):
    columns = {
        "image": [{"bytes": b"ab", "path": None}],
        "full": pa.array([[1, 2]], pa.list_(pa.int16())),
        "holed": pa.array([[None, True]]),
    }
    image = b"\1" + row(b"ab", None)
    full = struct.pack("<BIBhh", 1, 2, 0, 1, 2)
    holed = struct.pack("<BIB", 1, 2, 1) + b"\0" + b"\1\1"
    assert define({"a.parquet": parquet(pa.table(columns))}).read([0]) == [image + full + holed]


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_every_usual_codec_is_read(define, codec):
    assert everything(define({"a.parquet": parquet(TABLE, compression=codec)})) == ROWS


def test_what_writers_leave_beside_the_files_is_left_out(define):
    beside = [
        "_SUCCESS",
        "_metadata",
        ".part-0.snappy.parquet.crc",
        "._part-0.parquet",
        "README.md",
    ]
    job = define({"t/part-0.snappy.parquet": GOOD} | {f"t/{name}": b"words" for name in beside})
    assert everything(job) == ROWS


def test_arrows_metadata_may_differ_between_files(define):
    labelled = parquet(TABLE.replace_schema_metadata({"huggingface": "{}"}))
    bare = parquet(TABLE, store_schema=False)
    assert (
        everything(define({"a.parquet": labelled, "b.parquet": bare, "c.parquet": GOOD}))
        == ROWS * 3
    )


def test_only_the_footers_are_read_to_index(serve, cloud):
    data = dataset("parquet")
    origin = cloud(data.objects)
    assert len(data.job(serve(origin)).keys) == len(data.samples)
    assert origin.counts().bytes <= len(data.objects) * 64 * KIB
    assert origin.counts().gets <= len(data.objects) * 2


def test_a_footer_of_many_row_groups_is_read_whole(define):
    objects = {"a.parquet": parquet(pa.table({"id": range(3000)}), row_group_size=1)}
    assert pq.read_metadata(pa.BufferReader(objects["a.parquet"])).serialized_size > 256 * KIB
    assert define(objects).read([0, 2999]) == [row(0), row(2999)]


def test_columns_that_were_not_chosen_are_not_fetched(serve, cloud):
    bodies = list(chunks(noise(8 * MIB), 16 * KIB))
    table = pa.table({"id": range(512), "body": bodies, "label": range(512)})
    origin = cloud({"a.parquet": parquet(table, row_group_size=256)})
    fields = {"format": "parquet", "columns": ["id", "label"], "sampling": "stream"}
    job = Job(serve(origin).s3, BUCKET, **fields)
    ids = job.ids(0)
    assert job.read(ids) == [row(at, at) for at in ids]
    assert origin.counts().bytes < 256 * KIB


def test_a_row_group_is_fetched_once_for_all_its_rows(serve, cloud):
    data = dataset("parquet", files=1)
    origin = cloud(data.objects)
    job = data.job(serve(origin), sampling="uniform")
    data.check(job, [45])
    before = origin.counts()
    data.check(job, range(40, 60), batch=1)
    assert (origin.counts() - before).bytes == 0


@pytest.mark.parametrize("page_index", [False, True])
def test_a_row_group_larger_than_the_cache_is_streamed_in_parts(serve, cloud, page_index):
    bodies = list(chunks(noise(48 * MIB), 4 * KIB))
    options = {"data_page_size": 64 * KIB, "write_batch_size": 16, "use_dictionary": False}
    data = parquet_data([bodies], write_page_index=page_index, **options)
    origin = cloud(data.objects)
    job = data.job(serve(origin, memory=data.size // 10), sampling="stream")
    assert sorted(data.epoch(job, 0, batch=64)) == list(range(len(bodies)))
    assert origin.counts().bytes / data.size <= 1.03


def test_cached_pieces_of_row_groups_do_not_have_the_others_fetched_early(serve, cloud):
    """Those would wait in transit for most of the epoch, and leave no memory to decode rows in."""
    bodies = [noise(64 * KIB, at) for at in range(128)]
    data = parquet_data([bodies] * 32)
    proxy = serve(cloud(data.objects), memory="32MiB")
    job = data.job(proxy, sampling="stream")
    for epoch in range(2):
        before = proxy.fetched_bytes()
        data.check(job, job.ids(epoch), 64)
    assert proxy.fetched_bytes() - before <= 1.1 * data.size


def test_decoded_rows_count_against_the_memory(serve, cloud):
    data = parquet_data([[bytes(16 * KIB)] * 4000], row_group_size=50, compression="zstd")
    assert data.size < 128 * KIB
    proxy = serve(cloud(data.objects), memory="8MiB")
    data.epoch(data.job(proxy, sampling="stream"), 0)
    assert 2 * MIB < proxy.metric("awning_cache_bytes") <= 8 * MIB


def test_a_rewritten_file_is_an_error_and_never_other_rows(proxy, define):
    job = define({"a.parquet": parquet(TABLE, row_group_size=1), "b.parquet": GOOD})
    job.read([0])
    other = parquet(TABLE.take([2, 1, 0]), row_group_size=1)
    proxy.s3.put(job.definition["bucket"], "a.parquet", other).ok()
    found = frames(job.post("/batch", ids=[0, 2, 3]))
    assert [frame.status for frame in found] == [409, 409, 200]
    assert b"a.parquet" in found[0].body


BAD_FILES = {
    "empty": b"",
    "only-the-magic": b"PAR1PAR1",
    "cut": GOOD[:-20],
    "cut-at-its-start": parquet(pa.table({"id": range(9000), "text": ["x"] * 9000}))[20_000:],
    "json-lines": b'{"id": 1, "text": "one"}\n' * 100,
    "tar": shard({"a.txt": b"one"}),
    "garbled-footer": GOOD[:4] + b"\xff" * (len(GOOD) - 12) + GOOD[-8:],
    "footer-longer-than-the-file": GOOD[:-8] + struct.pack("<I", 5000) + b"PAR1",
    "encrypted": GOOD[:-4] + b"PARE",
    "another-type": parquet(pa.table({"id": ["1"], "text": ["one"]})),
    "another-name": parquet(TABLE.rename_columns(["id", "words"])),
    "a-column-fewer": parquet(TABLE.select(["id"])),
    "a-column-more": parquet(TABLE.append_column("more", TABLE["id"])),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_refused_by_name(proxy, origin, kind):
    bucket = write(origin, unique("data"), {"a.parquet": GOOD, "odd.parquet": BAD_FILES[kind]})
    assert "odd.parquet" in refusal(proxy, bucket, format="parquet")


def test_a_folder_in_another_format_is_refused_by_name(proxy, origin):
    bucket = write(origin, unique("data"), {"train.jsonl": BAD_FILES["json-lines"]})
    assert "train.jsonl" in refusal(proxy, bucket, format="parquet")
    assert "jsonl" in refusal(proxy, bucket, format="jsonl")


@pytest.mark.parametrize(
    ("columns", "named"), [(["id", "txet"], "txet"), (["id", "id"], "id"), ([], "column")]
)
def test_unknown_repeated_or_no_columns_are_refused(proxy, origin, columns, named):
    bucket = write(origin, unique("data"), {"a.parquet": GOOD})
    assert named in refusal(proxy, bucket, format="parquet", columns=columns)


def test_a_footer_that_claims_a_huge_size_meets_the_limit_unread(serve, cloud):
    origin = cloud(
        {"odd.parquet": b"PAR1" + bytes(65 * MIB) + struct.pack("<I", 65 * MIB) + b"PAR1"}
    )
    message = refusal(serve(origin), BUCKET, 413, format="parquet")
    assert "odd.parquet" in message
    assert "64" in message
    assert origin.counts().bytes < MIB


def test_a_page_that_claims_a_huge_size_fails_its_rows_and_takes_no_memory(serve, cloud):
    table = pa.table({"body": [bytes(128 * MIB)]})
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    file = bytearray(parquet(table, data_page_version="1.0", **options))
    # The page's header starts with its type, and then its decoded size in five bytes of varint.
    assert (file[4:7], file[11]) == (b"\x15\x00\x15", 1)
    file[7:12] = b"\xfe\xff\xff\xff\x0f"
    good = parquet(pa.table({"body": [b"one"]}))
    proxy = serve(cloud({"a.parquet": good, "odd.parquet": bytes(file)}))
    job = Job(proxy.s3, BUCKET, format="parquet")
    before = proxy.resident_peak()
    fine, huge = frames(job.post("/batch", ids=[0, 1]))
    assert (fine.body, huge.status) == (row(b"one"), 413)
    assert b"odd.parquet" in huge.body
    assert proxy.resident_peak() - before < 64 * MIB


def test_a_damaged_page_fails_only_the_rows_of_its_row_group(define):
    file = bytearray(parquet(pa.table({"id": range(200)}), row_group_size=100))
    file[4:40] = b"\xff" * 36
    job = define({"odd.parquet": bytes(file)})
    first, last, other = frames(job.post("/batch", ids=[0, 99, 100]))
    assert (first.status, last.status, other.body) == (400, 400, row(100))
    assert b"odd.parquet" in first.body
