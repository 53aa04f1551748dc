"""Stores that differ from MinIO on loopback, and the ways to reach them."""

import gzip
import shlex
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from made_up import made_up, read_keys
from samples import Job, frames

from harness import BINARY, MIB, FaultyOrigin, Minio, Refuse, Response, free_port, run_awning
from harness.cloud import Limits
from harness.store import Bucket, Store, noise
from harness.tunnel import Tunnel

PAYER = "x-amz-request-payer"
CHECKSUM_MODE = "x-amz-checksum-mode"
PACKED = {"content-encoding": "gzip"}
WITH_OWN_NAMES = """#!/bin/sh
exec unshare --map-root-user --mount sh -ec '
    mount --bind hosts /etc/hosts
    mount --bind nsswitch.conf /etc/nsswitch.conf
    exec "$@"' sh {binary} "$@"
"""


def test_a_header_that_is_not_ascii_is_stored_as_at_the_origin(serve, minio):
    # Python sends and reads headers as Latin-1, so these characters are the bytes of UTF-8.
    value = 'attachment; filename="café.png"'.encode().decode("latin-1")
    store = Store.new(serve(minio), minio)
    store.put("k", b"data", {"content-disposition": value}).ok()
    assert store.direct.head("k").headers["content-disposition"] == value
    assert {response.headers["content-disposition"] for response in store.reads("k")} == {value}


def test_requester_pays_is_an_option_of_the_origin(faulty_store, faulty):
    faulty.inject(Refuse(403, "AccessDenied"), when=lambda r: r.headers[PAYER] != "requester")
    assert faulty_store().page().error == (403, "AccessDenied")

    store = faulty_store(origin_requester_pays=True)
    bodies = [noise(100), noise(3 * MIB)]
    for key, body in zip("ab", bodies, strict=True):
        store.put(key, body).ok()
    assert Job(store.s3, store.name).read([0, 1]) == bodies
    assert (store.listing(), store.get("a").source) == (["a", "b"], "hit")
    assert store.get("a", {PAYER: "requester"}).body == bodies[0]
    assert PAYER in faulty.seen()[-1].headers["authorization"]


@pytest.mark.parametrize("refusal", [Refuse(400, "InvalidArgument"), Refuse(501, "NotImplemented")])
@pytest.mark.parametrize("first", ["GET", "HEAD"])
def test_a_store_that_refuses_checksum_mode_is_asked_without(faulty_store, faulty, refusal, first):
    store = faulty_store()
    objects = {str(size): store.plant(str(size), noise(size)) for size in (100, 200, 3 * MIB)}
    faulty.inject(refusal, when=lambda request: CHECKSUM_MODE in request.headers)
    store.request(first, "100").ok()
    earlier = len(faulty.seen())
    assert {key: store.get(key, {CHECKSUM_MODE: "ENABLED"}).body for key in objects} == objects
    assert [r.key for r in faulty.seen()[earlier:] if CHECKSUM_MODE in r.headers] == []


def test_another_refusal_does_not_end_the_asking_for_checksums(faulty_store, faulty):
    store = faulty_store()
    store.plant("k", b"data")
    faulty.inject(Refuse(400, "InvalidArgument"), "GET", "bad")
    assert store.get("bad").error == (400, "InvalidArgument")
    store.get("k").ok()
    assert CHECKSUM_MODE in faulty.seen("GET", "k")[0].headers


def send_without_length(exchange, headers, body):
    exchange.send_response_only(200)
    for name, value in {**headers, "transfer-encoding": "chunked"}.items():
        exchange.send_header(name, value)
    exchange.end_headers()
    exchange.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body))


@pytest.mark.parametrize("has_length", [True, False])
@pytest.mark.parametrize("size", [5000, 2 * MIB])
def test_an_object_that_gcs_would_unpack_gives_its_stored_bytes(cloud, serve, has_length, size):
    stored = gzip.compress(noise(size))

    def transcode(exchange):
        """As GCS does, it unpacks the whole object for a reader that does not accept gzip."""
        real = exchange.fetch()
        headers = {**real.headers, "x-goog-stored-content-encoding": "gzip"}
        whole = {name: value for name, value in headers.items() if "Content-" not in name}
        if "gzip" not in exchange.headers.get("accept-encoding", ""):
            send_without_length(exchange, whole, gzip.decompress(stored))
        elif has_length:
            exchange.send(Response.of(real.status, headers | PACKED, real.body))
        else:
            send_without_length(exchange, whole | PACKED, stored)

    with FaultyOrigin(cloud({"k": stored})) as origin:
        origin.inject(transcode, "GET", "k")
        proxy = serve(origin)
        [frame] = frames(proxy.post("/batch", {"bucket": "data", "keys": ["k"]}))
        assert (frame.status, frame.body == stored) == (200, True)
        response = proxy.s3.get("data", "k").ok()
        assert (response.headers["content-encoding"], response.body == stored) == ("gzip", True)


@pytest.fixture(scope="module")
def named(tmp_path_factory, authority):
    """MinIO over TLS, which also serves the bucket `data` as the host `data.localhost`."""
    folder = tmp_path_factory.mktemp("named")
    with Minio(folder, authority.issue(folder / "certs", "data.localhost"), "localhost") as minio:
        minio.s3.request("PUT", "/data").ok()
        yield minio


@pytest.mark.parametrize(
    ("addressing", "env", "host"),
    [
        ("auto", {}, "localhost"),
        ("path", {"NO_PROXY": "other.test"}, "localhost"),
        ("virtual", {}, "data.localhost"),
        ("auto", {"NO_PROXY": "other.test,localhost"}, None),
    ],
)
def test_an_origin_is_reached_through_https_proxy_in_either_style(
    serve, named, addressing, env, host
):
    port = urlsplit(named.url).port
    with Tunnel(port) as tunnel:
        env = {"HTTPS_PROXY": tunnel.url, **env}
        env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"] = named.keys
        flags = {"origin_ca": named.ca, "origin_addressing": addressing}
        proxy = serve(f"https://localhost:{port}", env=env, **flags)
        bucket, body = Bucket(proxy.s3, "data"), noise(2 * MIB, env)
        bucket.put("a b/é", body).ok()
        assert bucket.listing() == ["a b/é"]
        assert bucket.get("a b/é").body == named.s3.get("data", "a b/é").body == body
        assert set(tunnel.asked) == ({f"CONNECT {host}:{port}"} if host else set())


def test_https_proxy_does_not_apply_to_a_plain_origin(serve, minio):
    bucket = minio.bucket({"k": b"data"})
    with Tunnel(urlsplit(minio.url).port) as tunnel:
        proxy = serve(minio, env={"HTTPS_PROXY": tunnel.url})
        assert (proxy.s3.get(bucket, "k").body, tunnel.asked) == (b"data", [])


def test_a_second_origin_is_refused(tmp_path):
    ports = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    run = run_awning("serve", *ports, "--origin", tmp_path, "--origin", tmp_path, timeout=20)
    assert (run.returncode, "--origin" in run.stderr) == (2, True)


def test_connections_are_spread_over_the_origins_addresses(cloud, serve, tmp_path):
    """The proxy runs in a mount namespace, where one name has three loopback addresses."""
    hosts = [f"127.0.0.{last}" for last in (1, 2, 3)]
    (tmp_path / "hosts").write_text("".join(f"{host} spread.localhost\n" for host in hosts))
    (tmp_path / "nsswitch.conf").write_text("hosts: files\n")
    program = tmp_path / "awning"
    program.write_text(WITH_OWN_NAMES.format(binary=shlex.quote(str(BINARY))))
    program.chmod(0o755)
    samples = made_up(60, 100)
    upstream, port = cloud(samples, Limits(first_byte=0.2)), free_port()
    with ExitStack() as stack:
        origins = [stack.enter_context(FaultyOrigin(upstream, host, port)) for host in hosts]
        env = {"RESOLV_MULTI": "on"}
        proxy = serve(f"http://spread.localhost:{port}", binary=program, cwd=tmp_path, env=env)
        read_keys(proxy, samples, list(samples), 60)
        assert min(len(origin.seen()) for origin in origins) >= 5
