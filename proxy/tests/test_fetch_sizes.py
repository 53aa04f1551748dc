"""What is fetched of a large object follows its reader, and a scan leaves a job's samples alone."""

import io
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from made_up import BUCKET, check, made_up, read_ids, read_ranges, read_whole
from pyarrow import fs
from samples import Job, chunks
from sharded import parquet

from harness import KIB, MIB, Cut, FaultyOrigin
from harness.cloud import Limits, MadeUp
from harness.store import noise


@pytest.fixture
def large(cloud, serve):
    """Gives an object of some size, its origin, and a proxy with the given flags."""

    def start(size, **flags):
        source = MadeUp("large", size)
        origin = cloud({source.key: source})
        return source, origin, serve(origin, **flags)

    return start


def test_scattered_ranges_cost_about_their_bytes_and_are_cached(large):
    source, origin, proxy = large(1 << 40)
    starts = random.Random(0).sample(range(source.size - 2000), 200)
    read_ranges(proxy, source, starts, 2000)
    counts = origin.settled_counts()
    assert counts.bytes <= 10 * 200 * 2000
    assert counts.requests <= 200 + 2
    read_ranges(proxy, source, starts, 2000)
    assert origin.counts() == counts


def test_a_whole_object_comes_in_large_parts_and_no_byte_twice(large):
    source, origin, proxy = large(256 * MIB)
    read_whole(proxy, source)
    counts = origin.settled_counts()
    assert counts.requests <= 48
    assert proxy.fetched_bytes() <= source.size + MIB
    # The first reply is dropped when its size is known, with what the sockets have buffered.
    assert counts.bytes <= source.size + 16 * MIB


@pytest.mark.parametrize("length", [256 * KIB, 1_000_000, 8 * MIB])
def test_ranges_in_a_row_are_fetched_in_large_parts(large, length):
    source, origin, proxy = large(64 * MIB, memory="16MiB")
    read_ranges(proxy, source, range(0, source.size, length), length)
    counts = origin.settled_counts()
    assert counts.requests <= 24
    assert counts.bytes <= 1.1 * source.size


def test_a_few_ranges_in_a_row_start_no_read_ahead(large):
    source, origin, proxy = large(1 << 30)
    for first in range(MIB, source.size, 100 * MIB):
        read_ranges(proxy, source, range(first, first + 6000, 2000), 2000)
    assert origin.settled_counts().bytes <= 10 * 11 * 6000


@pytest.mark.parametrize("columns", [["c2"], ["c0", "c5"], None], ids=str)
def test_a_parquet_reader_costs_what_it_would_directly(cloud, serve, columns):
    rows = 300_000
    values = {f"c{at}": memoryview(noise(8 * rows, at)).cast("q").tolist() for at in range(6)}
    table = pa.table(values)
    origin = cloud({"t.parquet": parquet(table, row_group_size=rows // 6, use_dictionary=False)})

    def cost_at(url):
        before = origin.counts()
        files = fs.S3FileSystem(
            endpoint_override=url, access_key="anyone", secret_key="anything", region="us-east-1"
        )
        found = pq.read_table(f"{BUCKET}/t.parquet", filesystem=files, columns=columns)
        assert found.equals(table.select(columns or table.column_names))
        return origin.settled_counts() - before

    direct, proxied = cost_at(origin.url), cost_at(serve(origin).url)
    assert proxied.bytes <= 1.1 * direct.bytes
    assert proxied.requests <= 2 * direct.requests


def test_an_object_that_is_read_often_ends_up_cached_whole(large):
    source, origin, proxy = large(4 * MIB)
    starts = random.Random(0).sample(range(source.size), 200)
    read_ranges(proxy, source, starts, 16 * KIB)
    counts = origin.settled_counts()
    assert counts.bytes <= 1.25 * source.size
    read_whole(proxy, source)
    assert origin.counts() == counts


def test_a_cached_piece_is_not_served_for_a_newer_version(cloud, serve):
    old, new = noise(4 * MIB, "old"), noise(4 * MIB, "new")
    origin = cloud({"k": old})
    proxy = serve(origin, ttl="0")
    asked = {"range": "bytes=2000000-2001999"}
    assert proxy.s3.get(BUCKET, "k", asked).body == old[2000000:2002000]
    origin.put("k", new)
    assert proxy.s3.get(BUCKET, "k", asked).body == new[2000000:2002000]
    proxy.s3.put(BUCKET, "k", old).ok()
    assert proxy.s3.get(BUCKET, "k", asked).body == old[2000000:2002000]


def test_ranges_of_every_shape_give_their_bytes_through_a_small_cache(large):
    source, _, proxy = large(12 * MIB + 5, memory="4MiB")
    rng = random.Random(0)
    for _ in range(60):
        start = max(0, rng.randrange(12) * MIB + rng.choice([-1, 0, 1, rng.randrange(MIB)]))
        length = rng.choice([1, 2000, 200 * KIB, MIB, MIB + 1])
        in_a_row = range(start, source.size, length)[: rng.choice([1, 1, 6])]
        read_ranges(proxy, source, in_a_row, length)


def test_a_part_that_is_cut_late_is_made_whole(cloud, serve):
    source = MadeUp("large", 32 * MIB)
    with FaultyOrigin(cloud({source.key: source})) as origin:
        origin.inject(Cut(3 * MIB + 7), "GET", times=2, when=lambda r: "if-match" in r.headers)
        read_whole(serve(origin), source)
        assert origin.rules[0].times == 0


def boto3_download(proxy, source):
    file = io.BytesIO()
    proxy.s3.boto3().download_fileobj(BUCKET, source.key, file)
    check(file.getvalue(), source)


def in_small_ranges(proxy, source):
    read_ranges(proxy, source, range(0, source.size, 300 * KIB), 300 * KIB)


def in_shuffled_ranges(proxy, source):
    starts = range(0, source.size, 700 * KIB)
    read_ranges(proxy, source, random.Random(0).sample(starts, len(starts)), 700 * KIB)


@pytest.mark.parametrize("policy", ["shade", "lru"])
@pytest.mark.parametrize("scan", [read_whole, boto3_download, in_small_ranges, in_shuffled_ranges])
def test_a_scan_leaves_a_running_jobs_samples_cached(cloud, serve, policy, scan):
    samples, weights = made_up(200, 50 * KIB), MadeUp("weights", 48 * MIB)
    origin = cloud({**samples, weights.key: weights})
    proxy = serve(origin, memory="16MiB", policy=policy)
    job = Job(proxy.s3, BUCKET, prefix="train/", sampling="uniform")
    read_ids(job, samples, job.ids(0), 50)
    scan(proxy, weights)
    before = origin.settled_counts(0.05)
    read_ids(job, samples, job.ids(1), 50)
    assert (origin.counts() - before).gets == 0


@pytest.mark.parametrize("beside_a_job", [False, True])
def test_readers_who_follow_each_other_share_their_fetches(cloud, serve, beside_a_job):
    samples, weights = made_up(200, 70 * KIB), MadeUp("weights", 64 * MIB)
    origin = cloud({**samples, weights.key: weights})
    proxy = serve(origin, memory="16MiB")
    if beside_a_job:
        job = Job(proxy.s3, BUCKET, prefix="train/", sampling="uniform")
        read_ids(job, samples, job.ids(0), 50)
    before = origin.counts()
    for starts in chunks(range(0, weights.size, MIB), 2):
        for _reader in range(3):
            read_ranges(proxy, weights, starts, MIB)
    assert (origin.settled_counts() - before).bytes <= 1.1 * weights.size


def test_whole_downloads_that_begin_together_share_their_fetches(cloud, serve):
    source = MadeUp("weights", 64 * MIB)
    origin = cloud({source.key: source}, Limits(first_byte=0.2))
    proxy = serve(origin, memory="16MiB")
    with ThreadPoolExecutor(3) as pool, ExitStack() as stack:
        connections = [stack.enter_context(closing(proxy.s3.connect())) for _ in range(3)]
        for connection in connections:
            connection.request("GET", f"/{BUCKET}/{source.key}")
        replies = [connection.getresponse() for connection in connections]
        for start in range(0, source.size, MIB):
            for body in pool.map(lambda reply: reply.read(MIB), replies):
                check(body, source, start, start + MIB)
    assert origin.settled_counts().bytes <= 1.25 * source.size
