"""`/batch`: many samples in one streamed reply."""

import json
import random
import struct

import pytest
from samples import Frame, Job, body_of, frames, lay_out, numbered, reads, unique, write

from harness import MIB, Hold, Refuse, wait_until
from harness.faults import SHORT_TIMEOUT

INVALID = (400, "InvalidRequest")


def test_frames_come_in_request_order_with_repeats(proxy, origin):
    job = Job(proxy.s3, lay_out(origin, numbered(300)))
    ids = random.Random(0).choices(range(300), k=1000)
    for _ in ("miss", "hit"):
        assert job.read(ids) == [body_of(job.keys[at]) for at in ids]


def test_keys_are_framed_by_position_whatever_their_size(proxy, origin):
    sizes = {"empty": 0, "one": 1, "x+y é%2F": 1000, "block": MIB, "blocks": 3 * MIB + 1}
    objects = {key: random.Random(size).randbytes(size) for key, size in sizes.items()}
    request = {"bucket": write(origin, unique("data"), objects), "keys": list(objects)}
    expected = [Frame(at, 200, body) for at, body in enumerate(objects.values())]
    for _ in ("miss", "hit"):
        assert frames(proxy.post("/batch", request)) == expected


def test_a_missing_object_fails_only_its_frame(proxy, origin):
    bucket, keys = lay_out(origin, ["a", "c"]), ["a", "b", "c"]
    by_id = Job(proxy.s3, bucket, keys=keys).post("/batch", ids=[0, 1, 2])
    for reply in (by_id, proxy.post("/batch", {"bucket": bucket, "keys": keys})):
        first, missing, last = frames(reply)
        assert (first, last) == (Frame(0, 200, body_of("a")), Frame(2, 200, body_of("c")))
        assert (missing.id, missing.status) == (1, 404)
        assert missing.body.decode()


def test_a_key_never_leads_out_of_its_bucket(proxy, origin):
    other, bucket = lay_out(origin, ["secret"]), lay_out(origin, ["a"])
    keys = [f"../{other}/secret", str(origin / other / "secret")]
    reply = proxy.post("/batch", {"bucket": bucket, "keys": keys})
    assert body_of("secret") not in reply.body
    assert reply.status == 400 or [frame.status >= 400 for frame in frames(reply)] == [True] * 2


def test_no_items_is_an_empty_reply(proxy, origin):
    assert Job(proxy.s3, lay_out(origin, ["a"])).read([]) == []


def test_each_item_is_a_read_and_shares_the_cache_with_get(serve, root):
    proxy, keys = serve(root), numbered(10)
    bucket = lay_out(root, keys)
    assert proxy.s3.get(bucket, keys[0]).source == "miss"
    proxy.post("/batch", {"bucket": bucket, "keys": keys}).ok()
    assert proxy.s3.get(bucket, keys[9]).source == "hit"
    assert reads(proxy) == {"hit": 2, "prefetched": 0, "miss": 10}
    assert proxy.metric("awning_read_bytes_total") == 12 * 64
    assert proxy.fetches() == 10


def test_a_write_through_the_proxy_is_seen_by_the_next_batch(proxy, origin):
    bucket = lay_out(origin, ["a", "b"])
    job = Job(proxy.s3, bucket)
    job.read([0, 1])
    proxy.s3.put(bucket, "a", b"new").ok()
    proxy.s3.delete(bucket, "b").ok()
    written, deleted = frames(job.post("/batch", ids=[0, 1]))
    assert (written.body, deleted.status) == (b"new", 404)


@pytest.mark.parametrize(
    "fields",
    [{}, {"ids": [2]}, {"ids": [-1]}, {"ids": 0}, {"ids": [0.5]}, {"ids": [0], "keys": ["a"]}],
    ids=str,
)
def test_a_bad_request_is_400(proxy, origin, fields):
    assert Job(proxy.s3, lay_out(origin, ["a", "b"])).post("/batch", **fields).error == INVALID


def test_ids_need_a_job_and_keys_a_bucket(proxy, origin):
    assert proxy.post("/batch", {"bucket": lay_out(origin, ["a"]), "ids": [0]}).error == INVALID
    assert proxy.post("/batch", {"keys": ["a"]}).error == INVALID


def test_a_batch_holds_at_most_65536_items(proxy, origin):
    job = Job(proxy.s3, lay_out(origin, ["a"], size=1))
    assert job.read([0] * 65_536) == [b"a"] * 65_536
    assert job.post("/batch", ids=[0] * 65_537).error == (413, "TooLarge")


def test_misses_are_fetched_at_once_and_frames_do_not_wait_for_later_ones(serve, minio, faulty):
    keys, size = numbered(16), 20_000  # Less than a packet's worth may wait for company.
    proxy, bucket = serve(faulty), minio.bucket({key: body_of(key, size) for key in keys})
    faulty.inject(hold := Hold(), "GET", when=lambda request: request.key != keys[0])
    request = json.dumps({"bucket": bucket, "keys": keys}).encode()
    with proxy.s3.open("POST", "/batch", {"content-type": "application/json"}, request) as reply:
        assert reply.read(16 + size) == struct.pack("<IIQ", 0, 200, size) + body_of(keys[0], size)
        wait_until(lambda: {r.key for r in faulty.seen("GET")} == set(keys), "all the fetches")
        hold.release.set()
        assert len(reply.read()) == 15 * (16 + size)


def test_an_origin_that_fails_gives_a_frame_that_says_so(serve, minio, faulty):
    proxy = serve(faulty, origin_timeout=SHORT_TIMEOUT)
    request = {"bucket": minio.bucket({"a": b"a", "b": b"b"}), "keys": ["a", "b"]}
    faulty.inject(Refuse(), "GET", "a")
    assert [frame.status for frame in frames(proxy.post("/batch", request))] == [503, 200]
    faulty.heal()
    assert [frame.body for frame in frames(proxy.post("/batch", request))] == [b"a", b"b"]


def test_a_reply_far_larger_than_the_cache_takes_bounded_memory(serve, root):
    keys, size, rounds = numbered(40), MIB - 100, 15
    proxy = serve(root, memory="8MiB")
    request = json.dumps({"bucket": lay_out(root, keys, size), "keys": keys * rounds}).encode()
    before = proxy.resident_peak()
    with proxy.s3.open("POST", "/batch", {"content-type": "application/json"}, request) as reply:
        for at, key in enumerate(keys * rounds):
            assert reply.read(16) == struct.pack("<IIQ", at, 200, size)
            assert reply.read(size) == body_of(key, size)
    assert proxy.resident_peak() - before < 150 * MIB
