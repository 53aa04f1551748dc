"""Reads of versions, of parts and with a customer's key go to the origin, and stay apart."""

import base64

from harness import MIB
from harness.store import Store, checksum, noise

VERSIONING = b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>"


def customer_key(key, prefix="x-amz-"):
    prefix += "server-side-encryption-customer-"
    return {
        prefix + "algorithm": "AES256",
        prefix + "key": base64.b64encode(key).decode(),
        prefix + "key-md5": checksum("md5", key),
    }


def test_each_version_keeps_its_own_bytes(minio_store):
    store = minio_store
    store.direct.request("PUT", None, "versioning", body=VERSIONING).ok()
    old = store.put("k", b"old").ok().headers["x-amz-version-id"]
    new = store.put("k", b"new").ok().headers["x-amz-version-id"]

    for _ in range(2):
        response = store.get("k", query=f"versionId={old}")
        assert (response.body, response.headers["x-amz-version-id"]) == (b"old", old)
        assert response.source == "miss"
        response = store.get("k")
        assert (response.body, response.headers["x-amz-version-id"]) == (b"new", new)
    assert store.get("k", {"range": "bytes=1-"}, f"versionId={old}").body == b"ld"
    versions = store.request("GET", None, "versions").ok().xml()
    assert [found.text for found in versions.findall("Version/VersionId")] == [new, old]


def test_deleting_the_newest_version_uncovers_the_one_before(minio_store):
    store = minio_store
    store.direct.request("PUT", None, "versioning", body=VERSIONING).ok()
    store.put("k", b"old").ok()
    new = store.put("k", b"new").ok().headers["x-amz-version-id"]
    assert store.get("k").body == b"new"

    store.request("DELETE", "k", f"versionId={new}").ok()
    assert (store.get("k").body, store.listing()) == (b"old", ["k"])

    marker = store.delete("k").ok().headers["x-amz-version-id"]
    assert (store.get("k").status, store.listing()) == (404, [])

    store.request("DELETE", "k", f"versionId={marker}").ok()
    assert (store.get("k").body, store.listing()) == (b"old", ["k"])


def test_a_part_number_gives_that_part(minio_store):
    store = minio_store
    parts = [noise(5 * MIB), noise(100)]
    store.put_in_parts("k", parts).ok()
    for _ in range(2):
        response = store.get("k", query="partNumber=2")
        assert (response.status, response.body) == (206, parts[1])
        assert response.headers["x-amz-mp-parts-count"] == "2"
        assert store.head("k", query="partNumber=1").headers["content-length"] == str(5 * MIB)
        assert store.get("k").body == b"".join(parts)
    assert store.get("k", query="partNumber=3").error == (416, "InvalidPartNumber")


def test_an_object_put_whole_is_its_own_first_part(store):
    store.put("k", b"data").ok()
    assert store.get("k", query="partNumber=1").ok().body == b"data"
    assert store.get("k", query="partNumber=2").status == 416


def test_an_object_under_a_customer_key_is_never_cached(serve, tls_minio, authority, tmp_path):
    store = Store.new(serve(tls_minio, tls=authority.issue(tmp_path / "tls")), tls_minio)
    key = noise(32)
    store.put("k", b"secret", customer_key(key)).ok()

    for _ in range(2):
        response = store.get("k", customer_key(key))
        assert (response.body, response.source) == (b"secret", "miss")
        assert store.get("k").status == 400
        assert store.get("k", customer_key(noise(32, "other"))).status in (400, 403)
    assert store.proxy.metric("awning_cache_objects") == 0

    store.copy("k", "plain", customer_key(key, "x-amz-copy-source-")).ok()
    assert store.get("plain").body == b"secret"


def test_a_directory_refuses_a_customer_key_rather_than_store_plain_text(directory_store):
    assert directory_store.put("k", b"secret", customer_key(noise(32))).status in (400, 501)
    assert directory_store.held("k") is None
