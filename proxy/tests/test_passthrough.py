"""Only allow-listed operations reach the origin, where they run with the proxy's credentials."""

import pytest

from harness import Keys
from harness.store import VIA_S3S, checksum, texts

TAGS = b"<Tagging><TagSet><Tag><Key>split</Key><Value>train</Value></Tag></TagSet></Tagging>"
ACL = b"<AccessControlPolicy><AccessControlList></AccessControlList></AccessControlPolicy>"
VERSIONING = b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>"
CORS = (
    b"<CORSConfiguration><CORSRule><AllowedMethod>GET</AllowedMethod>"
    b"<AllowedOrigin>*</AllowedOrigin></CORSRule></CORSConfiguration>"
)
LIFECYCLE = (
    b"<LifecycleConfiguration><Rule><Status>Enabled</Status><Filter></Filter>"
    b"<Expiration><Days>1</Days></Expiration></Rule></LifecycleConfiguration>"
)


@pytest.fixture
def watched(faulty_store):
    store = faulty_store(keys=Keys("client", "client-secret"))
    store.plant("k", b"data")
    return store


def test_object_tags_pass_through(minio_store):
    store = minio_store
    store.cache("k", b"data")
    store.request("PUT", "k", "tagging", {"content-md5": checksum("md5", TAGS)}, TAGS).ok()
    assert texts(store.get("k", query="tagging").ok().xml(), "TagSet/Tag/Value") == ["train"]
    response = store.get("k")
    assert (response.body, response.headers["x-amz-tagging-count"]) == (b"data", "1")

    store.request("DELETE", "k", "tagging").ok()
    assert store.get("k").headers["x-amz-tagging-count"] is None
    assert store.held("k") == b"data"


def test_object_attributes_pass_through(minio_store):
    minio_store.cache("k", b"data")
    response = minio_store.get("k", {"x-amz-object-attributes": "ObjectSize"}, "attributes")
    assert response.ok().xml().findtext("ObjectSize") == "4"


@pytest.mark.parametrize("query", ["location", "versioning", "versions", "uploads", "tagging"])
def test_read_only_bucket_queries_give_the_answer_of_the_origin(minio_store, query):
    ours, theirs = (b.request("GET", None, query) for b in (minio_store, minio_store.direct))
    assert (ours.error, ours.xml().tag) == (theirs.error, theirs.xml().tag)


def test_configuration_writes_never_reach_the_origin(watched, faulty):
    for method, key, query, body in [
        ("PUT", None, "policy", b'{"Version": "2012-10-17", "Statement": []}'),
        ("DELETE", None, "policy", b""),
        ("PUT", None, "acl", ACL),
        ("PUT", "k", "acl", ACL),
        ("PUT", None, "versioning", VERSIONING),
        ("PUT", None, "cors", CORS),
        ("PUT", None, "lifecycle", LIFECYCLE),
        ("PUT", None, "tagging", TAGS),
        ("DELETE", None, "publicAccessBlock", b""),
        ("DELETE", None, "encryption", b""),
    ]:
        response = watched.request(method, key, query, {"content-md5": checksum("md5", body)}, body)
        assert response.error == (501, "NotImplemented"), (method, key, query)
    assert faulty.seen() == []


@pytest.mark.parametrize("query", ["tagging&acl", "acl&tagging", f"acl&{VIA_S3S}", "%61cl"])
def test_an_acl_write_cannot_ride_on_an_allowed_operation(watched, faulty, query):
    watched.request("PUT", "k", query, {"content-md5": checksum("md5", TAGS)}, TAGS)
    assert [request.target for request in faulty.seen() if "acl" in request.query] == []


@pytest.mark.parametrize(
    "grant",
    [
        {"x-amz-acl": "public-read"},
        {"x-amz-grant-read": 'id="somebody"'},
        {"x-amz-grant-full-control": 'id="somebody"'},
    ],
    ids=lambda grant: next(iter(grant)),
)
def test_no_write_may_carry_a_grant(watched, faulty, grant):
    responses = [
        watched.put("new", b"data", grant),
        watched.copy("k", "new", grant),
        watched.request("POST", "new", "uploads", grant),
        watched.s3.request("PUT", "/granted-bucket", grant),
    ]
    assert [response.error for response in responses] == [(501, "NotImplemented")] * 4
    assert faulty.seen() == []


@pytest.mark.parametrize("acl", ["private", "bucket-owner-full-control"])
def test_an_acl_that_grants_nothing_is_accepted(store, acl):
    store.put("k", b"data", {"x-amz-acl": acl}).ok()
    assert store.held("k") == b"data"


def test_a_form_upload_is_refused(faulty_store, faulty):
    store = faulty_store()
    body = (
        b'--x\r\nContent-Disposition: form-data; name="key"\r\n\r\nk\r\n'
        b'--x\r\nContent-Disposition: form-data; name="file"; filename="k"\r\n\r\ndata\r\n--x--\r\n'
    )
    headers = {"content-type": "multipart/form-data; boundary=x"}
    assert store.request("POST", None, "", headers, body).error == (501, "NotImplemented")
    assert faulty.seen() == []
