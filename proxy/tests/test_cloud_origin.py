"""The origin that the benchmarks measure against is as slow as it says, and counts truly."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from harness import MIB, Client, wait_until
from harness.cloud import Counts, Limits, MadeUp, Peaks
from harness.store import Bucket, noise


def bucket_of(origin):
    return Bucket(Client(origin.url), "any")


def seconds(action, *arguments):
    began = time.monotonic()
    action(*arguments)
    return time.monotonic() - began


def test_ranges_and_conditions_are_answered_and_counted(cloud):
    body = noise(MIB)
    origin = cloud({"k": body})
    bucket = bucket_of(origin)
    for asked, expected in (
        ("5-9", body[5:10]),
        ("-7", body[-7:]),
        (f"{MIB - 3}-{2 * MIB}", body[-3:]),
    ):
        assert bucket.get("k", {"range": f"bytes={asked}"}).body == expected
    assert bucket.get("k", {"range": f"bytes={MIB}-"}).status == 416
    assert bucket.get("k", {"if-match": '"other"'}).status == 412
    assert bucket.get("k", {"if-none-match": bucket.head("k").etag}).status == 304
    assert origin.counts() == Counts(gets=6, heads=1, bytes=15)


def test_made_up_bytes_depend_on_the_key_and_the_offset_alone(cloud):
    bucket = bucket_of(cloud({key: MadeUp(key, 1 << 40) for key in "ab"}))

    def read(key, start, length):
        return bucket.get(key, {"range": f"bytes={start}-{start + length - 1}"}).ok().body

    far = (1 << 39) - 1000
    assert read("a", far, MIB)[700:1500] == read("a", far + 700, 800)
    assert len({read("a", far, 100), read("b", far, 100), read("a", far + MIB, 100)}) == 3


def test_listings_come_in_pages_and_by_folder(cloud):
    keys = [f"{folder}/{number:04}" for folder in "abc" for number in range(700)]
    origin = cloud(dict.fromkeys(keys, b""))
    assert bucket_of(origin).listing() == keys
    assert origin.counts() == Counts(listings=3)
    assert bucket_of(origin).listing(delimiter="/", max_keys=2) == ["a/", "b/", "c/"]


def test_each_limit_holds_a_reader_back(cloud):
    limits = Limits(first_byte=0.05, listing_page=0.1, connection=10 * MIB, link=20 * MIB)
    bucket = bucket_of(cloud({"k": bytes(MIB)}, limits))
    assert seconds(bucket.head, "k") >= 0.05
    assert seconds(bucket.listing) >= 0.1
    assert seconds(bucket.get, "k") >= 0.14
    with ThreadPoolExecutor(8) as pool:
        assert seconds(lambda: list(pool.map(bucket.get, ["k"] * 8))) >= 0.44


def test_reads_past_a_prefixs_quota_are_told_to_slow_down(cloud):
    origin = cloud({"a/k": b"", "b/k": b""}, Limits(prefix_reads=1))
    bucket = bucket_of(origin)
    wait_until(lambda: bucket.get("a/k").error == (503, "SlowDown"), "a refusal")
    assert bucket.get("b/k").status == 200
    assert origin.counts().slowdowns == 1


def test_peaks_count_what_was_under_way_since_the_last_reading(cloud):
    origin = cloud({"k": b""}, Limits(first_byte=600))
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(closing(Client(origin.url).connect())).request("GET", "/any/k")
        wait_until(lambda: origin.counts().gets == 3, "three requests")
        assert origin.peaks() == Peaks(requests=3, connections=3)
    origin = cloud({"k": b""})
    bucket_of(origin).get("k").ok()
    assert origin.peaks() == Peaks(requests=1, connections=1)
    wait_until(lambda: origin.peaks() == Peaks(requests=0, connections=0), "the peaks to fall")
