"""A key is opaque: it is decoded once, encoded once, and never normalised."""

import hashlib
from datetime import UTC, datetime

import pytest

from harness import Response
from harness.signing import Signer
from harness.store import VIA_S3S

AWKWARD = [
    "x+y",
    "x y",
    "cat(2)!*'.png",
    "part=",
    "a?b#c&d",
    "고양이.png",
    "p%2Fq",
    "p/q",
    "100%",
    "%41",
    "A",
    '<a b="c">',
    "semi;colon,@$:~^`|[]{}",
    " padded ",
    "\u00e9",
    "e\u0301",
]
LOOKALIKES = ["m/n", "m//n", "m/./n", "m/z/../n", "m\\n", "m\nn", "/m/n", "m/n/"]


def test_awkward_keys_are_each_their_own_object(store):
    for key in AWKWARD:
        store.put(key, key.encode()).ok()
    for key in AWKWARD:
        assert store.held(key) == key.encode()
        assert [response.body for response in store.reads(key)] == [key.encode()] * 4
    for key in AWKWARD:
        assert store.get(key).body == key.encode()


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("encoding", [{}, {"encoding_type": "url"}], ids=["plain", "url"])
def test_awkward_keys_are_listed_once_each(store, version, encoding):
    for key in AWKWARD:
        store.plant(key, b"")
    expected = sorted(AWKWARD, key=str.encode)
    for _ in range(2):
        assert store.listing(version, **encoding) == expected
        assert store.listing(version, max_keys=1, **encoding) == expected
        for prefix in ("x+", "x ", "p%", "고", "a?b#c&"):
            wanted = [key for key in expected if key.startswith(prefix)]
            assert store.listing(version, prefix=prefix, **encoding) == wanted


def test_awkward_keys_can_be_copied_and_deleted(store):
    for key in AWKWARD:
        store.cache(key, key.encode())
    for key in AWKWARD:
        store.copy(key, f"copy/{key}").ok()
        assert store.held(f"copy/{key}") == key.encode()
        store.delete(f"copy/{key}").ok()
    store.delete_many(AWKWARD).ok()
    assert {store.get(key).status for key in AWKWARD} == {404}
    assert store.listing() == []


def test_boto3_round_trips_awkward_keys(store):
    s3 = store.s3.boto3()
    for key in AWKWARD:
        s3.put_object(Bucket=store.name, Key=key, Body=key.encode())
    listed = [entry["Key"] for entry in s3.list_objects_v2(Bucket=store.name)["Contents"]]
    assert listed == sorted(AWKWARD, key=str.encode)
    for key in listed * 2:
        assert s3.get_object(Bucket=store.name, Key=key)["Body"].read() == key.encode()


@pytest.mark.parametrize("spelling", ["cat(2)!*.png", "cat%282%29%21%2a.png", "%63at(2)!*.png"])
def test_every_spelling_of_a_key_names_one_object(store, spelling):
    store.cache("cat(2)!*.png", b"old")
    target = f"/{store.name}/{spelling}"
    assert store.s3.request("GET", target).source == "hit"
    store.s3.request("PUT", target, body=b"new").ok()
    assert store.get("cat(2)!*.png").body == b"new"


class OpaqueBucket:
    """Holds any key, as S3 does and MinIO does not, and checks the signature over the path."""

    def __init__(self, keys):
        self.keys = keys
        self.objects = {}

    def signature_holds(self, request):
        names = request.headers["authorization"].partition("SignedHeaders=")[2].partition(",")[0]
        at = datetime.strptime(request.headers["x-amz-date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
        expected = Signer(self.keys, at=at).request(
            request.method,
            request.target,
            {name: request.headers[name] for name in names.split(";")},
            request.headers["x-amz-content-sha256"],
        )
        return request.headers["authorization"].endswith(expected)

    def __call__(self, exchange):
        request = exchange.seen
        if not self.signature_holds(request):
            return exchange.send(Response.of(403, {}, b""))
        if request.method == "PUT":
            self.objects[request.key] = exchange.body
        data = self.objects[request.key]
        headers = {
            "etag": f'"{hashlib.md5(data).hexdigest()}"',
            "last-modified": "Mon, 01 Jan 2024 00:00:00 GMT",
        }
        return exchange.send(Response.of(200, headers, data if request.method == "GET" else b""))


def test_paths_that_a_url_would_normalise_stay_apart_at_an_s3_origin(faulty_store, faulty):
    bucket = OpaqueBucket(faulty.keys)
    faulty.inject(bucket, when=lambda request: bool(request.key))
    store = faulty_store()
    for key in LOOKALIKES:
        store.put(key, key.encode()).ok()
    assert bucket.objects == {key: key.encode() for key in LOOKALIKES}

    for source, query in (("miss", ""), ("hit", ""), ("hit", VIA_S3S)):
        for key in LOOKALIKES:
            response = store.get(key, query=query)
            assert (response.body, response.source) == (key.encode(), source)


def test_a_key_over_1024_bytes_is_refused(store):
    key = "/".join(["k" * 200] * 6)
    assert store.put(key, b"data").error == (400, "KeyTooLongError")
    assert store.get(key).status in (400, 404)


@pytest.mark.parametrize("spelling", ["%ff%fe", "%", "%zz", "a%00b"])
def test_a_path_that_is_no_key_is_a_client_error(store, spelling):
    assert store.s3.request("GET", f"/{store.name}/{spelling}").status in (400, 403, 404)
    assert store.get("missing").error == (404, "NoSuchKey")
