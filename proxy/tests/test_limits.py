"""Each limit, just under it and past it, with the proxy under a cap on memory and time."""

import http.client
import json
import resource
import select
import signal
import socket
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from policy_modules import LRU, policy_of
from samples import Job, lay_out, numbered, shard, write

from harness import KIB, MIB, Client, Response, wait_until
from harness.disk import places, wait_for_disk, warm
from harness.store import VIA_S3S, noise

RESIDENT_CAP = 256 * MIB
# The kernel's cap counts what is mapped, such as each thread's stack, used or not.
MAPPED_CAP = 1024 * MIB
CPU_SECONDS_CAP = 60
GET = b"GET /data/k HTTP/1.1\r\nhost: localhost\r\n\r\n"


@pytest.fixture
def capped(serve, root):
    """Starts proxies that the kernel ends past the caps. Each must still serve `data/k` after."""
    write(root, "data", {"k": b"data"})
    started = []

    def start(**flags):
        proxy = serve(root, **flags)
        status = Path(f"/proc/{proxy.process.pid}/status").read_text()
        mapped = int(status.partition("VmData:")[2].split()[0]) * KIB + MAPPED_CAP
        for kind, cap in (resource.RLIMIT_DATA, mapped), (resource.RLIMIT_CPU, CPU_SECONDS_CAP):
            resource.prlimit(proxy.process.pid, kind, (cap, cap))
        started.append(proxy)
        return proxy

    yield start
    for proxy in started:
        if proxy.process.returncode is None:
            wait_until(lambda it=proxy: it.s3.get("data", "k").body == b"data", "a read")
            assert proxy.resident_peak() < RESIDENT_CAP


@pytest.fixture
def dial(capped):
    """Opens sockets that close with the test, and sends their first bytes."""
    with ExitStack() as stack:

        def connect(url, data=b""):
            parts = urlsplit(url)
            sock = stack.enter_context(socket.create_connection((parts.hostname, parts.port), 60))
            sock.sendall(data)
            return sock

        yield connect


def head(line, *fields):
    return "\r\n".join([f"{line} HTTP/1.1", "host: localhost", *fields, "", ""]).encode()


def reply_on(sock):
    with closing(http.client.HTTPResponse(sock)) as reply:
        reply.begin()
        return Response.read(reply)


def has_spoken(sock):
    """Whether the proxy has sent something, or closed the socket."""
    poll = select.poll()
    poll.register(sock, select.POLLIN)
    return bool(poll.poll(0))


def until_closed(sock):
    received = b""
    with suppress(ConnectionResetError):
        while data := sock.recv(MIB):
            received += data
    return received


def assert_names(response, flag):
    assert response.error == (413, "TooLarge"), response
    assert flag in response.json()["error"]["message"]


def padded(document, size):
    return json.dumps(document).encode().ljust(size)


@pytest.mark.parametrize(
    ("route", "flag", "fields"),
    [
        ("/job", "--max-job-body", {"job": "another", "bucket": "data"}),
        ("/plan", "--max-job-body", {"job": "job", "epoch": 0}),
        ("/importance", "--max-body", {"job": "job", "ids": [0], "losses": [1]}),
        ("/batch", "--max-body", {"job": "job", "ids": [0]}),
        ("/locate", "--max-body", {"job": "job", "ids": [0]}),
    ],
)
def test_a_training_body_may_fill_its_limit_and_no_more(capped, tmp_path, route, flag, fields):
    disk = {"disk_dir": tmp_path / "disk", "disk": "1MiB", "direct_reads": True}
    proxy = capped(**disk, **{flag[2:]: "10KiB"})
    Job(proxy.s3, "data", job="job")
    assert proxy.post(route, padded(fields, 10 * KIB)).status == 200
    assert_names(proxy.post(route, padded(fields, 10 * KIB + 1)), flag)


BODIES = [
    pytest.param("url", "POST /job", 512 * MIB, "--max-job-body", id="job"),
    pytest.param("url", "POST /plan", 512 * MIB, "--max-job-body", id="plan"),
    pytest.param("url", "POST /importance", 64 * MIB, "--max-body", id="importance"),
    pytest.param("url", "POST /batch", 64 * MIB, "--max-body", id="batch"),
    pytest.param("admin_url", "PUT /policy", 64 * MIB, "--max-module", id="module"),
    pytest.param("admin_url", "POST /invalidate", MIB, str(MIB), id="admin"),
]


@pytest.mark.parametrize(("port", "line", "limit", "flag"), BODIES)
def test_a_length_past_the_default_is_refused_before_any_body(
    capped, dial, port, line, limit, flag
):
    url, kind = getattr(capped(), port), "content-type: application/json"
    asking = dial(url, head(line, kind, f"content-length: {limit}", "expect: 100-continue"))
    assert asking.recv(KIB).startswith(b"HTTP/1.1 100")
    for length in (limit + 1, 1 << 60):
        assert_names(reply_on(dial(url, head(line, kind, f"content-length: {length}"))), flag)


@pytest.mark.parametrize(("port", "line", "limit", "flag"), BODIES)
def test_an_endless_body_is_cut_off_at_the_limit(capped, dial, port, line, limit, flag):
    proxy = capped(max_job_body="1MiB", max_body="1MiB", max_module="1MiB")
    fields = ("content-type: application/json", "transfer-encoding: chunked")
    sock, sent = dial(getattr(proxy, port), head(line, *fields)), 0
    with suppress(ConnectionError):
        while not has_spoken(sock):
            assert sent < RESIDENT_CAP
            sock.sendall(b"10000\r\n" + b" " * 0x10000 + b"\r\n")
            sent += 0x10000
    assert sent > MIB
    assert_names(reply_on(sock), flag)


def test_admin_json_may_fill_a_mebibyte(capped):
    admin = Client(capped().admin_url)
    assert admin.post("/invalidate", padded({"bucket": "data"}, MIB)).status == 200


def test_a_module_may_fill_its_limit_and_no_more(capped):
    tight, roomy = (capped(max_module=len(LRU) + spare) for spare in (-1, 0))
    for route in ("/policy", "/policy/shadow"):
        assert_names(tight.admin("PUT", route, LRU), "--max-module")
        assert roomy.admin("PUT", route, LRU).status == 200
    assert (policy_of(tight)["name"], policy_of(roomy)["name"]) == ("shade", "lru")


@pytest.mark.parametrize("way", ["prefix", "keys", "manifest", "tar"])
def test_a_job_may_have_as_many_samples_as_the_limit(capped, root, way):
    def define(count):
        keys = numbered(count)
        bucket = lay_out(root, keys)
        tar = shard({f"{key}.bin": b"x" for key in keys})
        write(root, bucket, {"list": "\n".join(keys).encode(), "shards/0.tar": tar})
        fields = {
            "prefix": {"prefix": "train/"},
            "keys": {"keys": keys},
            "manifest": {"manifest": "list"},
            "tar": {"prefix": "shards/", "format": "tar"},
        }
        return proxy.post("/job", {"job": bucket, "bucket": bucket, **fields[way]})

    proxy = capped(max_samples=50)
    assert define(50).json()["samples"] == 50
    assert_names(define(51), "--max-samples")
    assert len(proxy.status()["jobs"]) == 1


@pytest.mark.parametrize(("flags", "limit"), [({"max_jobs": 3}, 3), ({}, 1000)])
def test_jobs_may_reach_their_limit_and_those_that_exist_go_on(capped, flags, limit):
    proxy = capped(**flags)
    first, *_ = [Job(proxy.s3, "data", keys=["k"], sampling="uniform") for _ in range(limit)]
    assert_names(first.send(job="one-more"), "--max-jobs")
    assert (first.send().status, first.send(seed=7, replace=True).status) == (200, 200)
    proxy.admin("DELETE", f"/jobs/{first.name}").ok()
    assert first.send(job="one-more").status == 200


@pytest.mark.parametrize(("flags", "limit"), [({"max_batch": 10}, 10), ({}, 65_536)])
def test_a_batch_may_have_as_many_items_as_the_limit(capped, tmp_path, flags, limit):
    proxy = capped(disk_dir=tmp_path / "disk", disk="1MiB", direct_reads=True, **flags)
    job = Job(proxy.s3, "data")
    assert job.read([0] * limit) == [b"data"] * limit
    assert len(job.post("/locate", ids=[0] * limit).ok().json()["samples"]) == limit
    for route in ("/batch", "/locate"):
        assert_names(job.post(route, ids=[0] * (limit + 1)), "--max-batch")
    by_key = {"bucket": "data", "keys": ["k"] * (limit + 1)}
    assert_names(proxy.post("/batch", by_key), "--max-batch")


def test_a_reply_of_locate_may_have_65536_extents(capped, root, tmp_path):
    bucket = write(root, "large", {"four": noise(4 * MIB), "five": noise(4 * MIB + 1)})
    proxy = capped(disk_dir=tmp_path / "disk", disk="32MiB", direct_reads=True, max_batch=16_384)
    warm(proxy, bucket)
    wait_for_disk(proxy, 4 + 5 + 2)
    keys = ["four"] * 16_383
    assert sum(len(it["extents"]) for it in places(proxy, bucket, [*keys, "four"])) == 65_536
    assert_names(proxy.post("/locate", {"bucket": bucket, "keys": [*keys, "five"]}), "--max-batch")


@pytest.mark.parametrize("query", ["", f"?{VIA_S3S}"])
def test_a_request_head_may_take_128_kibibytes(capped, dial, query):
    def of_size(size):
        line = f"GET /data/k{query}"
        return head(line, "cookie: " + "x" * (size - len(head(line, "cookie: "))))

    url = capped().url
    assert reply_on(dial(url, of_size(128 * KIB))).body == b"data"
    # hyper looks at its limit between reads, so a head that has no end is the sure way past it.
    assert reply_on(dial(url, of_size(129 * KIB)[:-4])).status == 431


def begin_post(dial, proxy, size):
    """A /job whose body the proxy has asked for, and has all but the last byte of."""
    fields = ("content-type: application/json", f"content-length: {size}", "expect: 100-continue")
    sock = dial(proxy.url, head("POST /job", *fields))
    assert sock.recv(KIB).startswith(b"HTTP/1.1 100")
    sock.sendall(padded({"job": "job", "bucket": "data"}, size - 1))
    return sock


def finish_post(sock):
    sock.sendall(b" ")
    return reply_on(sock)


def test_training_bodies_in_flight_are_bounded_together(capped, dial):
    proxy = capped(max_job_body="8MiB", max_body="8MiB")
    three = [begin_post(dial, proxy, 8 * MIB) for _ in range(2)]
    fields = ("content-type: application/json", f"content-length: {8 * MIB}")
    three.append(dial(proxy.url, head("POST /job", *fields)))
    with suppress(ConnectionError):
        three[-1].sendall(padded({"job": "job", "bucket": "data"}, 8 * MIB - 1))
    refused, *_ = wait_until(lambda: list(filter(has_spoken, three)), "a refusal")
    assert reply_on(refused).error == (503, "SlowDown")
    assert Job(proxy.s3, "data").report([0], [1])["accepted"] == 1

    for sock in three:
        with suppress(OSError):
            sock.shutdown(socket.SHUT_WR)
        until_closed(sock)
    two = [begin_post(dial, proxy, 8 * MIB) for _ in range(2)]
    assert [finish_post(sock).status for sock in two] == [200, 200]


def test_a_connection_past_the_limit_gets_slow_down_while_all_are_at_work(capped, dial):
    proxy = capped(max_connections=5)
    working = [begin_post(dial, proxy, KIB) for _ in range(5)]
    refused = reply_on(dial(proxy.url, GET))
    assert (refused.error, b"--max-connections" in refused.body) == ((503, "SlowDown"), True)
    assert proxy.admin("GET", "/healthz").status == 200
    assert proxy.metric("awning_connections_refused_total") == 1
    assert [finish_post(sock).status for sock in working] == [200] * 5


@pytest.mark.parametrize("sent", [b"", GET[:20], GET], ids=["silent", "half-a-head", "idle"])
def test_at_the_limit_a_connection_that_does_nothing_gives_way(capped, dial, sent):
    proxy = capped(max_connections=3)
    working = [begin_post(dial, proxy, KIB) for _ in range(2)]
    lazy = dial(proxy.url, sent)
    wait_until(lambda: proxy.metric("awning_connections") == 3, "the third connection")
    wait_until(lambda: proxy.s3.get("data", "k").status == 200, "room")
    assert until_closed(lazy).endswith(b"data") == (sent == GET)
    assert [finish_post(sock).status for sock in working] == [200] * 2


def test_at_the_limit_trickling_bodies_give_way_and_a_steady_one_stays(capped, dial, root):
    def newcomers_fit():
        steady.sendall(b" " * 64 * KIB)
        with suppress(ConnectionError):
            trickling.sendall(b" ")
        sock = dial(proxy.url, head("POST /job", "content-length: 9", "expect: 100-continue"))
        if sock.recv(12) == b"HTTP/1.1 100":
            newcomers.append(sock)
        time.sleep(0.2)
        return len(newcomers) == 3

    write(root, "data", {"large": noise(32 * MIB)})
    proxy, newcomers = capped(max_connections=4), []
    steady = dial(proxy.url, head("POST /job", "transfer-encoding: chunked") + b"10000000\r\n")
    trickling = dial(proxy.url, head("PUT /data/new", "content-length: 100000"))
    unread = [dial(proxy.url, head(f"GET /data/large{query}")) for query in ("", f"?{VIA_S3S}")]
    assert [sock.recv(12) for sock in unread] == [b"HTTP/1.1 200"] * 2
    wait_until(newcomers_fit, "three slow clients to give way")
    assert not has_spoken(steady)
    assert until_closed(trickling) == b""
    assert all(len(until_closed(sock)) < 32 * MIB for sock in unread)
    assert not (root / "data/new").exists()


def test_the_admin_port_takes_1024_connections(capped, dial):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    proxy = capped(header_timeout="10m")
    held = [dial(proxy.admin_url, head("GET /healthz")) for _ in range(1024)]
    assert {reply_on(sock).status for sock in held} == {200}
    assert until_closed(dial(proxy.admin_url)) == b""
    assert proxy.s3.get("data", "k").body == b"data"


def test_a_body_may_stand_still_for_most_of_a_minute_and_no_longer(capped, dial, root):
    def begin():
        posting = dial(proxy.admin_url, head("POST /invalidate", f"content-length: {len(body)}"))
        return begin_post(dial, proxy, KIB), posting, dial(proxy.url, head("GET /data/large"))

    write(root, "data", {"large": (large := noise(32 * MIB))})
    proxy, body = capped(), b'{"bucket": "none"}'
    (job, admin, read), (late_job, late_admin, late_read) = begin(), begin()
    time.sleep(50)
    admin.sendall(body)
    assert (finish_post(job).status, reply_on(admin).status) == (200, 200)
    assert reply_on(read).body == large
    assert reply_on(late_job).error == (400, "RequestTimeout")
    assert reply_on(late_admin).status == 400
    job.close()
    read.close()
    wait_until(lambda: proxy.metric("awning_connections") == 0, "the reader to be cut off")
    assert len(until_closed(late_read)) < len(large)


def test_slow_and_silent_connections_leave_room_for_others(capped, dial, root):
    write(root, "data", {"large": (large := noise(16 * MIB))})
    proxy = capped(memory="8MiB", header_timeout="10m")
    for number in range(100):
        dial(proxy.url)
        dial(proxy.admin_url)
        dial(proxy.url, GET[:20])
        dial(proxy.url, head(f"PUT /data/slow-{number}", "content-length: 1000000") + b"x")
        dial(proxy.url, head("POST /importance", "content-length: 1000") + b"{")
    for _ in range(20):
        assert dial(proxy.url, head("GET /data/large")).recv(12) == b"HTTP/1.1 200"

    assert proxy.s3.put("data", "new", b"new").status == 200
    assert proxy.s3.get("data", "new").body == b"new"
    assert proxy.s3.get("data", "large").body == large
    assert len(Job(proxy.s3, lay_out(root, numbered(64))).train(0)) == 64
    assert proxy.set_policy("lru")["name"] == "lru"


def test_a_length_that_is_only_promised_takes_no_room_from_others(capped, dial):
    proxy = capped()
    for _ in range(2):
        fields = (f"content-length: {512 * MIB}", "expect: 100-continue")
        assert dial(proxy.url, head("POST /job", *fields)).recv(KIB).startswith(b"HTTP/1.1 100")
    assert Job(proxy.s3, "data").report([0], [1])["accepted"] == 1


@pytest.mark.parametrize("port", ["url", "admin_url"])
@pytest.mark.parametrize("sent", [b"", GET[:20], GET + GET[:20]], ids=["none", "half", "second"])
def test_a_head_that_does_not_come_in_time_ends_its_connection(capped, dial, port, sent):
    sock = dial(getattr(capped(header_timeout="200ms"), port), sent)
    assert until_closed(sock).count(b"HTTP/1.1 200") <= sent.count(GET)


def test_a_head_cannot_gain_time_by_trickling(capped, dial):
    def trickle():
        with suppress(ConnectionError):
            sock.sendall(b"x")
        return has_spoken(sock)

    sock = dial(capped(header_timeout="500ms").url, GET[:-2] + b"cookie: ")
    wait_until(trickle, "the connection to close")
    assert b"data" not in until_closed(sock)


def test_the_header_timeout_spares_an_idle_connection_and_a_slow_body(capped, dial):
    proxy = capped(header_timeout="3s")
    idle, posting = dial(proxy.url, GET), begin_post(dial, proxy, KIB)
    assert reply_on(idle).body == b"data"
    until_closed(dial(proxy.url))
    idle.sendall(GET)
    assert (reply_on(idle).body, finish_post(posting).status) == (b"data", 200)


@pytest.mark.parametrize("line", ["GET /data/k", f"GET /data/k?{VIA_S3S}"])
def test_the_idle_timeout_ends_only_a_connection_between_requests(capped, dial, line):
    proxy = capped(idle_timeout="200ms", header_timeout="10m")
    posting, idle = begin_post(dial, proxy, KIB), dial(proxy.url, head(line))
    assert until_closed(idle).endswith(b"data")
    assert finish_post(posting).status == 200


def test_an_idle_job_expires_and_one_in_use_stays(capped):
    def only_the_used_one_is_left():
        used.report([0], [1])
        return [job["job"] for job in proxy.status()["jobs"]] == [used.name]

    proxy = capped(job_expiry="8s")
    used, idle = Job(proxy.s3, "data"), Job(proxy.s3, "data")
    wait_until(only_the_used_one_is_left, "the idle job to expire")
    assert idle.post("/plan", epoch=0).error == (404, "UnknownJob")
    assert idle.name not in proxy.metrics().text


def test_sigterm_finishes_bodies_in_both_directions_and_drops_idle_connections(capped, dial, root):
    write(root, "data", {"large": (large := noise(32 * MIB))})
    proxy = capped(header_timeout="10m")
    idle, silent = dial(proxy.url, GET), dial(proxy.url)
    assert reply_on(idle).body == b"data"
    reading, posting = dial(proxy.url, head("GET /data/large")), begin_post(dial, proxy, KIB)
    writing = dial(proxy.url, head("PUT /data/new", "content-length: 3", "expect: 100-continue"))
    assert writing.recv(KIB).startswith(b"HTTP/1.1 100")
    assert reading.recv(1, socket.MSG_PEEK)

    proxy.process.send_signal(signal.SIGTERM)
    assert (until_closed(idle), until_closed(silent)) == (b"", b"")
    writing.sendall(b"new")
    assert (reply_on(writing).status, finish_post(posting).status) == (200, 200)
    assert reply_on(reading).body == large
    assert (proxy.process.wait(60), (root / "data/new").read_bytes()) == (0, b"new")


def test_sigterm_waits_for_a_slow_request_but_not_for_ever(capped, dial):
    proxy = capped()
    slow, endless = begin_post(dial, proxy, KIB), begin_post(dial, proxy, KIB)
    proxy.process.send_signal(signal.SIGTERM)
    time.sleep(15)
    assert finish_post(slow).status == 200
    assert (until_closed(endless), proxy.process.wait(60)) == (b"", 0)
    assert "stopping anyway" in proxy.log
