"""A write reaches the origin whole or not at all, and the next read sees it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness import MIB, Response
from harness.signing import UNSIGNED, sha256
from harness.store import Bucket, checksum, noise, texts
from harness.uploads import Upload

SIZES = [1000, 3 * MIB + 17]


@pytest.mark.parametrize("old", SIZES)
@pytest.mark.parametrize("new", [0, *SIZES])
def test_a_put_replaces_what_was_cached(store, old, new):
    store.cache("k", noise(old, "old"))
    data = noise(new, "new")
    etag = store.put("k", data).ok().etag
    assert store.held("k") == data
    for response in (store.get("k"), store.get("k")):
        assert (response.body, response.etag) == (data, etag)


def test_a_put_of_the_same_bytes_replaces_the_metadata(store):
    for label in ("cat", "dog"):
        store.put("k", b"data", {"x-amz-meta-label": label}).ok()
        assert store.get("k").headers["x-amz-meta-label"] == label
    store.put("k", b"data").ok()
    assert store.head("k").headers["x-amz-meta-label"] is None


def test_a_client_that_waits_for_100_continue_is_told_to_go_on(store):
    upload = Upload.plain(store.s3, store.path("k"), b"data")
    upload.headers["expect"] = "100-continue"
    with closing(upload.start(0)) as connection:
        interim = b""
        while not interim.endswith(b"\r\n\r\n"):
            interim += connection.sock.recv(1)
        assert interim.startswith(b"HTTP/1.1 100")
        connection.send(b"data")
        Response.read(connection.getresponse()).ok()
    assert store.held("k") == b"data"


def test_a_delete_removes_what_was_cached(store):
    store.cache("k", b"data")
    assert store.delete("k").status == 204
    assert (store.get("k").status, store.head("k").status, store.held("k")) == (404, 404, None)
    assert store.delete("k").status == 204


@pytest.mark.parametrize("quiet", [False, True])
def test_a_multi_delete_removes_only_its_keys(store, quiet):
    for key in "abc":
        store.cache(key, key.encode())
    result = store.delete_many(["a", "b", "missing"], quiet).ok().xml()
    assert sorted(texts(result, "Deleted/Key")) == ([] if quiet else ["a", "b", "missing"])
    assert [store.get(key).status for key in "abc"] == [404, 404, 200]


def test_a_malformed_multi_delete_deletes_nothing(store):
    store.cache("k", b"data")
    body = b"<Delete><Object><Key>k</Key></Object><Obj"
    response = store.request("POST", None, "delete", {"content-md5": checksum("md5", body)}, body)
    assert response.error == (400, "MalformedXML")
    assert store.held("k") == b"data"


@pytest.mark.parametrize("size", SIZES)
def test_a_copy_replaces_its_target_and_keeps_the_metadata(store, size):
    data = noise(size)
    store.put("from", data, {"content-type": "image/png", "x-amz-meta-label": "cat"}).ok()
    store.cache("to", b"old")
    etag = store.copy("from", "to").ok().xml().findtext("ETag")
    response = store.get("to")
    assert (response.body, response.etag) == (data, etag)
    assert response.headers["content-type"] == "image/png"
    assert response.headers["x-amz-meta-label"] == "cat"


def test_a_copy_onto_itself_can_replace_the_metadata(store):
    store.put("k", b"data", {"x-amz-meta-label": "cat"}).ok()
    store.get("k").ok()
    store.copy("k", "k", {"x-amz-metadata-directive": "REPLACE", "x-amz-meta-label": "dog"}).ok()
    response = store.get("k")
    assert (response.body, response.headers["x-amz-meta-label"]) == (b"data", "dog")


def test_a_failed_copy_leaves_its_target(store):
    store.plant("from", b"new")
    store.cache("to", b"old")
    assert store.copy("missing", "to").error == (404, "NoSuchKey")
    unmet = {"x-amz-copy-source-if-match": '"other"'}
    assert store.copy("from", "to", unmet).error == (412, "PreconditionFailed")
    assert store.get("to").body == b"old"


def test_if_none_match_writes_only_a_new_key(store):
    store.put("k", b"first", {"if-none-match": "*"}).ok()
    assert store.put("k", b"second", {"if-none-match": "*"}).error == (412, "PreconditionFailed")
    assert store.get("k").body == b"first"


def test_if_match_is_judged_by_the_origin_and_not_by_the_cache(store):
    store.cache("k", b"first")
    etag = store.put("k", b"second", {"if-match": store.head("k").etag}).ok().etag
    assert store.get("k").body == b"second"
    store.plant("k", b"outside")
    assert store.put("k", b"third", {"if-match": etag}).error == (412, "PreconditionFailed")
    assert store.get("k").body == b"outside"


def test_one_of_many_racing_conditional_writes_wins(store):
    def claim(number):
        # The proxy never repeats a write whose connection broke, so a client does, as S3's do.
        tries = (store.put("lock", b"%d" % number, {"if-none-match": "*"}).status for _ in range(5))
        return next((status for status in tries if status != 503), 503)

    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(claim, range(8)))
    assert statuses.count(200) == 1
    assert set(statuses) <= {200, 409, 412}
    assert store.get("lock").body == b"%d" % statuses.index(200)


@pytest.mark.parametrize("size", [0, *SIZES])
@pytest.mark.parametrize(
    ("header", "digest_of"),
    [
        ("content-md5", lambda data: checksum("md5", data)),
        ("x-amz-checksum-crc32", lambda data: checksum("crc32", data)),
        ("x-amz-checksum-sha1", lambda data: checksum("sha1", data)),
        ("x-amz-checksum-sha256", lambda data: checksum("sha256", data)),
        ("x-amz-content-sha256", sha256),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_put_that_fails_its_digest_stores_nothing(store, size, header, digest_of):
    store.cache("k", b"old")
    data = noise(size)
    code = "XAmzContentSHA256Mismatch" if digest_of is sha256 else "BadDigest"
    assert store.put("k", data, {header: digest_of(b"other")}).error == (400, code)
    assert store.held("k") == store.get("k").body == b"old"

    store.put("k", data, {header: digest_of(data)}).ok()
    assert store.get("k").body == data


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("headers", [{}, {"x-amz-content-sha256": UNSIGNED}], ids=["hash", "none"])
def test_an_upload_that_is_cut_off_stores_nothing(store, size, headers):
    store.cache("old", b"old")
    for key in ("old", "new"):
        Upload.plain(store.s3, store.path(key), noise(size), headers).abandon(size - 1)
    assert store.held("old") == store.get("old").body == b"old"
    assert (store.held("new"), store.listing()) == (None, ["old"])


def test_the_old_object_is_readable_while_its_successor_uploads(directory_store):
    store = directory_store
    store.cache("k", b"old")
    data = noise(3 * MIB)
    with closing(Upload.plain(store.s3, store.path("k"), data).start(2 * MIB)) as connection:
        assert (store.get("k").body, store.listing()) == (b"old", ["k"])
        connection.send(data[2 * MIB :])
        Response.read(connection.getresponse()).ok()
    assert store.get("k").body == data


def test_a_write_to_a_missing_bucket_is_404(store):
    assert store.s3.put("no-such-bucket", "k", b"data").error == (404, "NoSuchBucket")


def test_a_large_upload_streams_in_bounded_memory(new_store):
    store = new_store(memory="4MiB")
    store.put("warm-up", noise(2 * MIB)).ok()
    before = store.proxy.resident_peak()
    data = noise(MIB) * 192
    store.put("k", data, {"x-amz-content-sha256": UNSIGNED}).ok()
    assert store.get("k").body == data
    assert store.proxy.resident_peak() - before < 96 * MIB
    store.delete("k").ok()


def test_a_bucket_is_created_and_deleted(store):
    bucket = Bucket(store.s3, f"{store.name}-made")

    def listed():
        return bucket.name in texts(store.s3.request("GET", "/").xml(), "Buckets/Bucket/Name")

    assert (bucket.request("HEAD", None).status, listed()) == (404, False)
    bucket.request("PUT", None).ok()
    assert (bucket.request("HEAD", None).status, listed(), bucket.listing()) == (200, True, [])

    bucket.put("folder/k", b"data").ok()
    assert bucket.request("DELETE", None).error == (409, "BucketNotEmpty")
    bucket.delete("folder/k").ok()
    assert bucket.listing() == []
    assert bucket.request("DELETE", None).status == 204
    assert (bucket.request("HEAD", None).status, listed()) == (404, False)
    assert bucket.page().error == bucket.request("DELETE", None).error == (404, "NoSuchBucket")


@pytest.mark.parametrize("name", ["ab", "Upper_Case", "-dash", "a..b", "x" * 64])
def test_a_bad_bucket_name_is_refused(store, name):
    assert store.s3.request("PUT", f"/{name}").error == (400, "InvalidBucketName")


@pytest.mark.parametrize("name", ["job", "plan", "importance", "batch"])
def test_a_bucket_may_share_its_name_with_a_training_route(store, name):
    bucket = Bucket(store.s3, name)
    bucket.request("PUT", None).ok()
    bucket.put("k", b"data").ok()
    assert (bucket.get("k").body, bucket.listing()) == (b"data", ["k"])
    bucket.delete_many(["k"]).ok()
    bucket.request("DELETE", None).ok()
