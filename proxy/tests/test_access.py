"""Who may do what: keys and their limits, `--read-only`, the admin token, and keyless ports."""

from urllib.parse import quote

import pytest

from harness import Client, Keys, Proxy
from harness.store import VIA_S3S, Bucket, texts

OWNER = Keys("owner", "owner-secret")
TEAM = Keys("team", "team-secret")
READER = Keys("reader", "reader-secret")
CONFIG = """
admin_token = "admin-secret"

[[keys]]
access_key = "owner"
secret_key = "owner-secret"

[[keys]]
access_key = "team"
secret_key = "team-secret"
buckets = ["open"]

[[keys]]
access_key = "reader"
secret_key = "reader-secret"
buckets = ["open"]
read_only = true
"""
DENIED = (403, "AccessDenied")
# The second name starts with the first, which a check by prefix would let through.
BUCKETS = ("open", "open-not")


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A proxy with three keys, and both buckets' objects and listings in its cache."""
    home = tmp_path_factory.mktemp("access")
    (home / "awning.toml").write_text(CONFIG)
    for name in BUCKETS:
        (home / "origin" / name).mkdir(parents=True)
        (home / "origin" / name / "k").write_text(name)
    with Proxy(home / "origin", config=home / "awning.toml", domain="s3.test") as proxy:
        for name in BUCKETS:
            bucket = Bucket(proxy.s3.using(OWNER), name)
            assert (bucket.get("k").body, bucket.listing()) == (name.encode(), ["k"])
        yield proxy


def writes(bucket, upload):
    return [
        bucket.put("k", b"other"),
        bucket.copy("k", "copy"),
        bucket.delete("k"),
        bucket.delete_many(["k"]),
        bucket.request("POST", "k", "uploads"),
        bucket.put_part("k", upload, 1, b"other"),
        bucket.complete_upload("k", upload, {1: '"etag"'}),
        bucket.request("DELETE", "k", upload),
        bucket.request("DELETE", "k", "tagging"),
        bucket.request("DELETE", None),
        bucket.s3.request("PUT", "/new-bucket"),
    ]


def test_a_limited_key_reads_and_writes_its_own_bucket(guarded):
    bucket = Bucket(guarded.s3.using(TEAM), "open")
    bucket.put("new", b"data").ok()
    bucket.copy("new", "copy").ok()
    assert bucket.get("copy").body == b"data"
    bucket.delete_many(["new", "copy"]).ok()


@pytest.mark.parametrize("keys", [TEAM, READER], ids=lambda keys: keys.access)
def test_a_limited_key_cannot_read_what_another_key_has_cached(guarded, keys):
    bucket = Bucket(guarded.s3.using(keys), "open-not")
    for query in ("", VIA_S3S, "tagging", "versionId=null", "partNumber=1"):
        assert bucket.get("k", query=query).error == DENIED
        assert bucket.get("missing", query=query).error == DENIED
    assert bucket.head("k").status == bucket.request("HEAD", None).status == 403
    assert bucket.page(1).error == bucket.page(2).error == DENIED
    assert bucket.s3.request("GET", "/k", {"host": "open-not.s3.test"}).error == DENIED
    for path in ("/open/../open-not/k", "/open/%2E%2E/open-not/k", "/open%2F..%2Fopen-not/k"):
        assert bucket.s3.request("GET", path).status in (400, 403, 404)


def test_a_limited_key_sees_only_its_buckets(guarded):
    def names(keys):
        return texts(guarded.s3.using(keys).request("GET", "/").ok().xml(), "Buckets/Bucket/Name")

    assert (names(TEAM), names(OWNER)) == (["open"], list(BUCKETS))


@pytest.mark.parametrize(("keys", "name"), [(TEAM, "open-not"), (READER, "open")])
def test_a_write_outside_the_limits_of_a_key_changes_nothing(guarded, keys, name):
    owned = Bucket(guarded.s3.using(OWNER), name)
    responses = writes(Bucket(guarded.s3.using(keys), name), owned.begin_upload("k"))
    assert [response.error for response in responses] == [DENIED] * len(responses)
    assert (owned.get("k").body, owned.listing()) == (name.encode(), ["k"])


@pytest.mark.parametrize(
    "source",
    ["/open-not/k", "open-not/k", "open-not%2Fk", "/%6Fpen-not/k", "/open-not/k?versionId=null"],
)
def test_a_copy_needs_the_right_to_read_its_source(guarded, source):
    bucket = Bucket(guarded.s3.using(TEAM), "open")
    headers = {"x-amz-copy-source": source}
    assert bucket.put("stolen", b"", headers).error == DENIED
    part = f"partNumber=1&{bucket.begin_upload('stolen')}"
    assert bucket.request("PUT", "stolen", part, headers).error == DENIED
    assert bucket.get("stolen").status == 404


def test_dots_from_a_limited_key_do_not_reach_an_s3_origin(serve, faulty, tmp_path):
    """Some servers resolve them, which would lead into another bucket."""
    (tmp_path / "awning.toml").write_text(CONFIG)
    bucket = Bucket(serve(faulty, config=tmp_path / "awning.toml").s3.using(TEAM), "open")
    key = "../open-not/k"
    bucket.get(key)
    bucket.put(key, b"other")
    bucket.copy(key, "stolen")
    bucket.put("stolen", b"", {"x-amz-copy-source": quote(f"open/{key}", "")})
    bucket.delete_many([key])
    bucket.s3.post("/batch", {"bucket": "open", "keys": [key]})
    bucket.s3.post("/job", {"job": "j", "bucket": "open", "manifest": key})
    assert [f"{request.method} {request.target}" for request in faulty.seen()] == []


def test_training_routes_obey_the_limits_of_a_key(guarded):
    reader = guarded.s3.using(READER)
    for name, status in (("open", 200), ("open-not", 403)):
        assert reader.post("/job", {"job": name, "bucket": name, "prefix": ""}).status == status
        assert reader.post("/batch", {"bucket": name, "keys": ["k"]}).status == status
        report = {"bucket": name, "keys": ["k"], "losses": [1.0]}
        assert reader.post("/importance", report).status == status


def test_training_routes_need_a_signature(guarded):
    guarded.s3.using(OWNER).post("/job", {"job": "j", "bucket": "open-not", "prefix": ""}).ok()
    for route, document in [
        ("/job", {"job": "other", "bucket": "open", "prefix": ""}),
        ("/plan", {"job": "j", "epoch": 0}),
        ("/importance", {"job": "j", "ids": [0], "losses": [1.0]}),
        ("/batch", {"job": "j", "ids": [0]}),
    ]:
        for keys in (None, Keys("owner", "wrong")):
            assert guarded.s3.using(keys).post(route, document).status == 403
    stranger = guarded.s3.using(TEAM)
    assert stranger.post("/batch", {"job": "j", "ids": [0]}).status in (403, 404)


def test_the_signature_of_a_training_request_covers_its_body(guarded):
    signed = guarded.s3.using(OWNER).sign(
        "POST", "/batch", {"content-type": "application/json"}, b'{"bucket":"open","keys":["k"]}'
    )
    other = b'{"bucket":"open-not","keys":["k"]}'
    assert guarded.s3.request("POST", "/batch", signed, other).status in (400, 403)


@pytest.mark.parametrize("token", [None, "", "admin-secre", "admin-secrets", "owner-secret"])
def test_the_admin_port_needs_its_token(guarded, token):
    admin = Client(guarded.admin_url)
    headers = {} if token is None else {"authorization": f"Bearer {token}"}
    for method, route in [
        ("GET", "/status"),
        ("GET", "/policy"),
        ("PUT", "/policy"),
        ("POST", "/policy/rollback"),
        ("POST", "/invalidate"),
        ("POST", "/warm"),
        ("DELETE", "/jobs/j"),
    ]:
        assert admin.request(method, route, headers).status in (401, 403), route
    assert admin.request("GET", "/healthz", headers).status == 200
    assert admin.request("GET", "/metrics", headers).status == 200
    assert admin.request("GET", "/status", {"authorization": "Bearer admin-secret"}).status == 200


def test_commands_send_the_token_from_the_environment(serve, root):
    proxy = serve(root, admin_token="admin-secret")
    assert proxy.cli("status").returncode == 0
    proxy.admin_token = None
    refused = proxy.cli("status")
    assert (refused.returncode, "AWNING_ADMIN_TOKEN" in refused.stderr) == (1, True)


def test_secrets_appear_in_no_log_or_report(serve, minio, tmp_path):
    log = tmp_path / "access.log"
    proxy = serve(minio, keys=OWNER, admin_token="admin-secret", access_log=log)
    bucket = minio.bucket({"k": b"data"})
    url = proxy.s3.boto3(signature_version="s3v4").generate_presigned_url(
        "get_object", {"Bucket": bucket, "Key": "k"}
    )
    proxy.s3.using(None).request("GET", url.removeprefix(proxy.url)).ok()
    shown = str(proxy.status()) + proxy.metrics().text
    proxy.stop()
    assert bucket in log.read_text()
    shown += proxy.log + log.read_text()
    for secret in (OWNER.secret, "admin-secret", minio.keys.secret, url.rpartition("=")[2]):
        assert secret not in shown


def test_a_read_only_proxy_refuses_every_write(new_store):
    store = new_store(read_only=True)
    store.plant("k", b"data")
    responses = writes(store, "uploadId=0")
    assert [response.error for response in responses] == [DENIED] * len(responses)
    assert (store.get("k").body, store.listing()) == (b"data", ["k"])
    store.proxy.post("/job", {"job": "j", "bucket": store.name, "prefix": ""}).ok()


@pytest.fixture
def keyless(serve, root):
    (root / "open").mkdir()
    (root / "open" / "k").write_bytes(b"data")
    return serve(root)


def test_a_keyless_port_accepts_any_signature_under_any_loopback_host(keyless):
    for keys in (None, Keys("anyone", "anything")):
        for host in ("localhost", "localhost:1", "127.0.0.1", "127.9.9.9:80", "[::1]", "[::1]:80"):
            for query in ("", VIA_S3S):
                response = Bucket(keyless.s3.using(keys), "open").get("k", {"host": host}, query)
                assert response.body == b"data", host
    url = keyless.s3.boto3().generate_presigned_url("get_object", {"Bucket": "open", "Key": "k"})
    assert keyless.s3.request("GET", url.removeprefix(keyless.url)).body == b"data"


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "site.example"},
        {"host": "localhost.site.example:8640"},
        {"host": "127.0.0.1.site.example"},
        {"origin": "https://site.example"},
        {"origin": "http://localhost.site.example"},
        {"origin": "null"},
    ],
    ids=str,
)
def test_keyless_ports_refuse_what_a_web_page_could_send(keyless, headers):
    bucket, admin = Bucket(keyless.s3, "open"), Client(keyless.admin_url)
    bucket.get("k").ok()
    responses = [
        bucket.get("k", headers),
        bucket.get("k", headers, VIA_S3S),
        bucket.put("k", b"other", headers),
        keyless.post("/batch", {"bucket": "open", "keys": ["k"]}, headers),
        admin.request("GET", "/status", headers),
        admin.post("/invalidate", {"bucket": "open", "prefix": ""}, headers),
    ]
    assert [response.status for response in responses] == [403] * len(responses)
    assert bucket.get("k").source == "hit"


def test_a_keyless_port_warns_when_it_lends_out_credentials(serve, minio, root):
    def warns(proxy):
        return any("WARN" in line and "credentials" in line for line in proxy.log.splitlines())

    assert warns(serve(minio))
    assert not warns(serve(minio, keys=OWNER))
    assert not warns(serve(root))
