"""A multipart upload appears when it is completed, and not before."""

import pytest

from harness import MIB
from harness.store import checksum, noise, texts
from harness.uploads import Upload

FIRST, LAST = noise(5 * MIB), noise(1000)


def test_an_upload_replaces_the_old_object_at_completion(store):
    store.cache("k", b"old")
    upload = store.begin_upload("k", {"content-type": "image/png", "x-amz-meta-label": "cat"})
    last = store.put_part("k", upload, 7, LAST).ok().etag
    store.put_part("k", upload, 2, b"sent again below").ok()
    first = store.put_part("k", upload, 2, FIRST).ok().etag
    store.put_part("k", upload, 3, b"left out").ok()
    assert (store.get("k").body, store.listing()) == (b"old", ["k"])

    etag = store.complete_upload("k", upload, {2: first, 7: last}).ok().xml().findtext("ETag")
    for response in (store.get("k"), store.get("k")):
        assert (response.body, response.etag) == (FIRST + LAST, etag)
        assert response.headers["content-type"] == "image/png"
        assert response.headers["x-amz-meta-label"] == "cat"


def test_uploads_and_their_parts_are_listed_until_aborted(store):
    upload = store.begin_upload("k")
    etag = store.put_part("k", upload, 1, LAST).ok().etag

    def uploads():
        return texts(store.request("GET", None, "uploads&prefix=k").ok().xml(), "Upload/Key")

    parts = store.request("GET", "k", upload).ok().xml()
    assert (texts(parts, "Part/ETag"), texts(parts, "Part/Size")) == ([etag], ["1000"])
    assert uploads() == ["k"]

    assert store.request("DELETE", "k", upload).status == 204
    assert (uploads(), store.held("k")) == ([], None)
    assert store.put_part("k", upload, 2, LAST).error == (404, "NoSuchUpload")
    assert store.complete_upload("k", upload, {1: etag}).error == (404, "NoSuchUpload")


def test_a_part_can_be_copied_from_a_range(store):
    data = store.plant("from", noise(6 * MIB))
    upload = store.begin_upload("k")
    headers = {
        "x-amz-copy-source": store.path("from"),
        "x-amz-copy-source-range": f"bytes=10-{5 * MIB + 9}",
    }
    copied = store.request("PUT", "k", f"partNumber=1&{upload}", headers).ok().xml()
    etags = {1: copied.findtext("ETag"), 2: store.put_part("k", upload, 2, LAST).ok().etag}
    store.complete_upload("k", upload, etags).ok()
    assert store.get("k").body == data[10 : 5 * MIB + 10] + LAST


def test_a_bad_completion_changes_nothing_and_can_be_put_right(store):
    store.cache("k", b"old")
    upload = store.begin_upload("k")
    first = store.put_part("k", upload, 1, FIRST).ok().etag
    last = store.put_part("k", upload, 2, LAST).ok().etag

    def complete(etags, headers=None):
        return store.complete_upload("k", upload, etags, headers)

    assert complete({1: first, 2: first}).error == (400, "InvalidPart")
    assert complete({1: first, 3: last}).error == (400, "InvalidPart")
    assert complete({2: last, 1: first}).error == (400, "InvalidPartOrder")
    assert complete({}).status == 400
    assert complete({1: first, 2: last}, {"if-none-match": "*"}).status == 412
    assert store.held("k") == store.get("k").body == b"old"

    complete({1: first, 2: last}).ok()
    assert store.get("k").body == FIRST + LAST


def test_a_part_that_fails_leaves_the_one_sent_before(store):
    upload = store.begin_upload("k")
    etag = store.put_part("k", upload, 1, LAST).ok().etag
    target = f"{store.path('k')}?partNumber=1&{upload}"
    Upload.plain(store.s3, target, FIRST).abandon(MIB)
    wrong = {"content-md5": checksum("md5", b"other")}
    assert Upload.plain(store.s3, target, b"data", wrong).send().error == (400, "BadDigest")

    store.complete_upload("k", upload, {1: etag}).ok()
    assert store.get("k").body == LAST


def test_an_upload_belongs_to_its_key(store):
    upload = store.begin_upload("k")
    assert store.put_part("other", upload, 1, LAST).error == (404, "NoSuchUpload")


@pytest.mark.parametrize("number", [0, 10_001])
def test_a_part_number_out_of_range_is_400(store, number):
    assert store.put_part("k", store.begin_upload("k"), number, LAST).status == 400
