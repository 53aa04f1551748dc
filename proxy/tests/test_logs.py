"""Request ids, and the access log that they lead to."""

import json
import re
from datetime import datetime

from samples import Job, lay_out, numbered

from harness import Keys, wait_until
from harness.store import VIA_S3S, Store, noise


def lines_of(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_every_reply_has_an_id_of_its_own_that_finds_its_line(serve, root, tmp_path):
    log = tmp_path / "access.log"
    store = Store.new(serve(root, keys=Keys("access", "secret"), access_log=log), root)
    store.plant("k", noise(1000))
    replies = [
        ("GetObject", store.get("k")),
        ("GetObject", store.get("k")),
        ("GetObject", store.get("k", query=VIA_S3S)),
        ("GetObject", store.get("k", {"if-none-match": "*"})),
        ("GetObject", store.get("missing")),
        ("HeadObject", store.head("k")),
        ("PutObject", store.put("new", b"data")),
        ("ListObjectsV2", store.page()),
        ("Batch", store.proxy.post("/batch", {"bucket": store.name, "keys": ["k"]})),
        ("Plan", store.proxy.post("/plan", {"job": "nobody", "epoch": 0})),
        (None, store.s3.using(Keys("access", "wrong")).get(store.name, "k")),
        (None, store.request("GET", None, "policy")),
    ]
    assert store.proxy.stop() == 0

    ids = [reply.headers.get_all("x-amz-request-id") for _, reply in replies]
    assert all(len(it) == 1 and re.fullmatch("[0-9a-fA-F]{16}", it[0]) for it in ids), ids
    assert len({it for [it] in ids}) == len(replies)
    lines = {line["id"]: line for line in lines_of(log) if line["op"] != "BatchItem"}
    assert len(lines) == len(replies)
    for (op, reply), [request] in zip(replies, ids, strict=True):
        assert lines[request]["status"] == reply.status
        assert op in (None, lines[request]["op"])


def test_ids_do_not_start_over_after_a_restart(serve, root):
    proxy = serve(root)
    first = proxy.s3.request("GET", "/").headers["x-amz-request-id"]
    proxy.restart()
    assert proxy.s3.request("GET", "/").headers["x-amz-request-id"] != first


def test_a_line_holds_the_documented_fields(serve, root, tmp_path):
    log = tmp_path / "access.log"
    store = Store.new(serve(root, access_log=log), root)
    store.cache("a b/é", noise(1000))
    reply = store.get("a b/é", {"range": "bytes=10-19"})
    assert store.proxy.stop() == 0

    line = lines_of(log)[-1]
    assert datetime.fromisoformat(line.pop("time")).utcoffset().total_seconds() == 0
    assert isinstance(line.pop("micros"), int)
    assert line == {
        "v": 1,
        "id": reply.headers["x-amz-request-id"],
        "op": "GetObject",
        "status": 206,
        "bucket": store.name,
        "key": "a b/é",
        "range": "bytes 10-19/1000",
        "bytes": 10,
        "source": "hit",
    }


def test_each_item_of_a_batch_has_a_line(serve, root, tmp_path):
    log = tmp_path / "access.log"
    proxy = serve(root, access_log=log)
    job = Job(proxy.s3, lay_out(root, numbered(3)))
    job.read([2, 0])
    assert proxy.stop() == 0
    items = [(it["key"], it["bytes"]) for it in lines_of(log) if it["op"] == "BatchItem"]
    assert items == [(job.keys[2], 64), (job.keys[0], 64)]


def test_the_log_goes_on_at_its_start_after_it_is_truncated(serve, root, tmp_path):
    log = tmp_path / "access.log"
    store = Store.new(serve(root, access_log=log), root)
    store.get("before")
    wait_until(lambda: log.read_text().endswith("\n"), "the first line")
    log.write_text("")
    store.get("after")
    assert store.proxy.stop() == 0
    assert [line["key"] for line in lines_of(log)] == ["after"]


def test_a_json_log_line_has_a_time_a_level_and_its_fields(serve, root):
    proxy = serve(root, log_format="json")
    policy = proxy.set_policy("lru")
    [line] = [it for it in map(json.loads, proxy.log.splitlines()) if it.get("policy") == "lru"]
    assert datetime.fromisoformat(line["timestamp"]).tzinfo is not None
    assert (line["level"], line["message"]) == ("INFO", "policy in force")
    assert line["sha256"] == policy["sha256"]
