"""Jobs whose samples are runs of tokens in raw, NumPy and Megatron files."""

import io
import struct

import numpy as np
import pytest
from samples import Job, frames, unique, write
from sharded import BUCKET, KeylessJob, dataset, refusal

from harness import KIB
from harness.cloud import MadeUp

DTYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
MEGATRON_CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "uint16": 8}


def tokens(count, dtype="uint16", seed=0):
    return np.random.default_rng(seed).integers(100, size=count).astype(dtype)


def npy(array, version=None):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, version)
    return buffer.getvalue()


def idx(lengths, dtype, code=None):
    """Megatron's index of a file whose documents are one sequence each, of these lengths."""
    starts = np.cumsum([0, *lengths[:-1]]) * np.dtype(dtype).itemsize
    counts = (len(lengths), len(lengths) + 1)
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code or MEGATRON_CODES[dtype], *counts)
    tables = np.array(lengths, "<i4"), starts.astype("<i8"), np.arange(counts[1], dtype="<i8")
    return header + b"".join(table.tobytes() for table in tables)


def windows(array, length, stride=None):
    starts = range(0, len(array) - length + 1, stride or length)
    return [array[start : start + length].tobytes() for start in starts]


@pytest.fixture
def define(proxy, origin):
    def define(objects, **fields):
        return Job(proxy.s3, write(origin, unique("data"), objects), format="tokens", **fields)

    return define


def everything(job):
    return job.read(list(range(len(job.keys))))


def dtype_of(job):
    return job.send().ok().json()["dtype"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_raw_file_is_cut_into_samples_and_a_shorter_rest_is_left_out(define, dtype):
    array = tokens(103, dtype)
    job = define({"a.bin": array.tobytes()}, length=10, dtype=dtype)
    assert job.keys == [f"a.bin#{number}" for number in range(10)]
    assert (everything(job), dtype_of(job)) == (windows(array, 10), dtype)


@pytest.mark.parametrize("stride", [1, 7, 8, 9, 50])
def test_a_sample_starts_at_each_stride_and_never_spans_two_files(define, stride):
    arrays = [tokens(count, seed=count) for count in (41, 7, 0, 8, 100)]
    objects = {f"{number}.bin": array.tobytes() for number, array in enumerate(arrays)}
    job = define(objects, length=8, stride=stride, dtype="uint16")
    assert everything(job) == [sample for array in arrays for sample in windows(array, 8, stride)]


@pytest.mark.parametrize("stride", [512, 2047, 5000])
def test_samples_that_overlap_or_leave_gaps_are_whole_at_the_edges_of_groups(serve, cloud, stride):
    array = tokens(500_000)
    origin = cloud({"a.bin": array.tobytes()})
    fields = {"format": "tokens", "length": 2048, "stride": stride, "dtype": "uint16"}
    job = Job(serve(origin, memory="8MiB").s3, BUCKET, sampling="stream", **fields)
    ids, expected = job.ids(0), windows(array, 2048, stride)
    assert sorted(ids) == list(range(len(expected)))
    assert job.read(ids) == [expected[at] for at in ids]
    assert origin.counts().bytes < 1.25 * array.nbytes


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "int64"])
def test_an_npy_file_states_its_dtype_and_its_header_is_no_token(define, dtype, version):
    array = tokens(95, dtype)
    job = define({"a.npy": npy(array, version)}, length=10)
    assert (everything(job), dtype_of(job)) == (windows(array, 10), dtype)


def test_the_rows_of_an_npy_matrix_follow_each_other(define):
    array = tokens(120)
    assert everything(define({"a.npy": npy(array.reshape(12, 10))}, length=10)) == windows(
        array, 10
    )


@pytest.mark.parametrize("dtype", MEGATRON_CODES)
@pytest.mark.parametrize("choice", [{}, {"prefix": "c.bin"}, {"keys": ["c.bin"]}], ids=str)
def test_a_megatron_index_states_the_dtype_and_is_no_sample(define, dtype, choice):
    array = tokens(64, dtype)
    job = define({"c.bin": array.tobytes(), "c.idx": idx([30, 4, 30], dtype)}, length=16, **choice)
    assert (everything(job), dtype_of(job)) == (windows(array, 16), dtype)


def test_a_listing_takes_token_files_and_keys_keep_their_order(define):
    first, second = tokens(8, seed=1), tokens(4, seed=2)
    objects = {"t/a.bin": first.tobytes(), "t/a.bin.bin": npy(second)[-8:], "t/b.npy": npy(second)}
    objects |= {"t/README.md": b"words", "t/._a.bin": b"odd", "t/.DS_Store": b"odd"}
    for choice, keys in (
        ({"prefix": "t/"}, ["t/a.bin#0", "t/a.bin#1", "t/a.bin.bin#0", "t/b.npy#0"]),
        ({"prefix": "t/a.bin"}, ["t/a.bin#0", "t/a.bin#1"]),
        ({"keys": ["t/b.npy", "t/a.bin"]}, ["t/b.npy#0", "t/a.bin#0", "t/a.bin#1"]),
    ):
        assert define(objects, length=4, dtype="uint16", **choice).keys == keys


def test_samples_are_read_and_reported_by_key(define):
    array = tokens(120)
    job = define({"a#1.bin": array.tobytes()}, length=10, dtype="uint16")
    found = frames(job.post("/batch", keys=["a#1.bin#11", "a#1.bin#0"]))
    assert [frame.body for frame in found] == [array[110:].tobytes(), array[:10].tobytes()]
    reply = job.post("/importance", keys=["a#1.bin#3", "a#1.bin#4"], losses=[1, 2])
    assert reply.ok().json()["accepted"] == 2


def test_the_fingerprint_covers_the_bytes_and_how_they_are_cut(define):
    objects, fields = {"a.bin": tokens(64).tobytes()}, {"length": 16, "dtype": "uint16"}
    job = define(objects, **fields)
    changes = [{"length": 15}, {"stride": 15}, {"dtype": "int16"}]
    replies = [job.send(job=unique("job"), **change).ok().json() for change in [{}, *changes]]
    assert [reply["samples"] for reply in replies] == [4] * 4
    assert [reply["fingerprint"] == job.fingerprint for reply in replies] == [True] + [False] * 3
    assert define({"a.bin": tokens(64, seed=1).tobytes()}, **fields).fingerprint != job.fingerprint


def test_raw_files_are_indexed_with_hardly_any_of_their_bytes(serve, cloud):
    files = {f"{number:02}.bin": MadeUp(str(number), 1 << 33) for number in range(20)}
    origin = cloud(files)
    job = KeylessJob(serve(origin).s3, BUCKET, format="tokens", length=1024, dtype="uint32")
    assert job.reply["samples"] == 20 << 21
    assert origin.counts().bytes <= 20 * 64 * KIB
    assert job.read([(20 << 21) - 1]) == [files["19.bin"].read((1 << 33) - 4096, 1 << 33)]


def test_a_read_outside_any_plan_fetches_only_its_sample(serve, cloud):
    data = dataset("tokens", files=2)
    origin = cloud(data.objects)
    job = data.job(serve(origin), sampling="stream")
    before = origin.counts()
    data.check(job, [555, 555], batch=1)
    assert (origin.counts() - before).bytes == len(data.samples[555])


def test_a_rewritten_file_is_an_error_and_never_other_tokens(proxy, define):
    kept = tokens(32, seed=1)
    job = define(
        {"a.bin": tokens(32).tobytes(), "b.bin": kept.tobytes()}, length=16, dtype="uint16"
    )
    job.read([0])
    proxy.s3.put(job.definition["bucket"], "a.bin", tokens(32, seed=2).tobytes()).ok()
    found = frames(job.post("/batch", ids=[0, 1, 2]))
    assert [frame.status for frame in found] == [409, 409, 200]
    assert b"a.bin" in found[0].body
    assert found[2].body == kept[:16].tobytes()


RAW, NPY = tokens(64).tobytes(), npy(tokens(64))
UINT16 = {"dtype": "uint16"}
BAD_FILES = {
    "half-a-token": ({"odd.bin": RAW + b"x"}, UINT16),
    "no-dtype": ({"odd.bin": RAW}, {}),
    "json-lines": ({"odd.jsonl": b'{"text": "a line of text."}\n' * 8}, UINT16),
    "npy-cut-in-its-header": ({"odd.npy": NPY[:40]}, {}),
    "npy-cut-in-its-tokens": ({"odd.npy": NPY[:-2]}, {}),
    "npy-that-is-none": ({"odd.npy": RAW}, {}),
    "npy-of-floats": ({"odd.npy": npy(tokens(64, "float32"))}, {}),
    "npy-of-records": ({"odd.npy": npy(np.zeros(64, "u2,u2"))}, {}),
    "npy-big-endian": ({"odd.npy": npy(tokens(64, ">u2"))}, {}),
    "npy-by-columns": ({"odd.npy": npy(np.asfortranarray(tokens(64).reshape(4, 16)))}, {}),
    "npy-of-another-dtype": ({"odd.npy": NPY}, {"dtype": "uint32"}),
    "npy-with-a-huge-header": ({"odd.npy": b"\x93NUMPY\2\0\xff\xff\xff\xff" + RAW}, {}),
    "npy-with-a-huge-shape": (
        {"odd.npy": NPY.replace(b"(64,), }" + b" " * 18, b"(%d,), }" % 2**64)},
        {},
    ),
    "npy-unlike-the-first": ({"a.npy": NPY, "odd.npy": npy(tokens(64, "int32"))}, {}),
    "idx-that-is-none": ({"odd.bin": RAW, "odd.idx": b"words " * 20}, {}),
    "idx-cut-in-its-header": ({"odd.bin": RAW, "odd.idx": idx([64], "uint16")[:15]}, {}),
    "idx-of-floats": ({"odd.bin": RAW, "odd.idx": idx([32], "int32", code=7)}, {}),
    "idx-of-another-dtype": ({"odd.bin": RAW, "odd.idx": idx([32], "int32")}, UINT16),
    "idx-of-a-longer-file": ({"odd.bin": RAW, "odd.idx": idx([64, 16], "uint16")}, {}),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_refused_by_name(proxy, origin, kind):
    objects, fields = BAD_FILES[kind]
    bucket = write(origin, unique("data"), objects)
    assert "odd." in refusal(proxy, bucket, format="tokens", length=8, **fields)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"length": None}, "length"),
        ({"length": 0}, "length"),
        ({"length": 65}, "sample"),
        ({"stride": 0}, "stride"),
        ({"dtype": "float32"}, "float32"),
        ({"columns": ["text"]}, "columns"),
        ({"format": "objects"}, "tokens"),
    ],
    ids=str,
)
def test_a_definition_that_cannot_give_samples_is_refused(proxy, origin, change, named):
    fields = {"format": "tokens", "length": 8, "dtype": "uint16"} | change
    given = {name: value for name, value in fields.items() if value is not None}
    assert named in refusal(proxy, write(origin, unique("data"), {"a.bin": RAW}), **given)


def test_more_samples_than_ids_are_refused(serve, cloud):
    proxy = serve(cloud({"a.bin": MadeUp("a", 1 << 32)}))
    assert "samples" in refusal(proxy, BUCKET, 413, format="tokens", length=1, dtype="uint8")
