"""`aws-chunked` bodies are unwrapped and verified before the origin commits anything."""

import pytest

from harness import MIB, Keys
from harness.store import checksum, noise
from harness.uploads import SIGNED, SIGNED_TRAILER, UNSIGNED_TRAILER, Upload

MODES = [UNSIGNED_TRAILER, SIGNED, SIGNED_TRAILER]
SIZES = [1000, 2 * MIB + 17]


def assert_refused(store, upload):
    store.cache("k", b"old")
    response = upload.send()
    assert response.status in (400, 403), response
    assert response.error[1]
    assert store.held("k") == store.get("k").body == b"old"
    return response


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [0, *SIZES])
def test_the_origin_holds_the_bare_bytes(store, mode, size):
    data = noise(size)
    Upload.chunked(store.s3, store.path("k"), data, mode).send().ok()
    assert store.held("k") == data
    for response in store.reads("k"):
        assert (response.body, response.headers["content-encoding"]) == (data, None)


@pytest.mark.parametrize("keys", [None, Keys("anyone", "anything")], ids=["unsigned", "any-key"])
def test_a_keyless_proxy_unwraps_the_body_too(new_store, keys):
    store = new_store()
    client, data = store.s3.using(keys), noise(200_000)
    for mode in MODES if keys else [UNSIGNED_TRAILER]:
        Upload.chunked(client, store.path(mode), data, mode).send().ok()
        assert store.held(mode) == data
    wrong = checksum("crc32", b"other")
    assert_refused(store, Upload.chunked(client, store.path("k"), data, digest=wrong))


def test_an_encoding_under_the_chunks_is_kept(store):
    headers = {"content-encoding": "aws-chunked,gzip"}
    Upload.chunked(store.s3, store.path("k"), b"data", headers=headers).send().ok()
    assert store.get("k").headers["content-encoding"] == "gzip"


def test_one_large_chunk_is_accepted(store):
    data = noise(9 * MIB)
    Upload.chunked(store.s3, store.path("k"), data, chunk_size=len(data)).send().ok()
    assert store.held("k") == data


def test_a_part_may_be_chunked(store):
    upload, data = store.begin_upload("k"), noise(200_000)
    target = f"{store.path('k')}?partNumber=1&{upload}"
    etag = Upload.chunked(store.s3, target, data, SIGNED).send().ok().etag
    store.complete_upload("k", upload, {1: etag}).ok()
    assert store.held("k") == data


@pytest.mark.parametrize("mode", [UNSIGNED_TRAILER, SIGNED_TRAILER])
@pytest.mark.parametrize("algorithm", ["crc32", "sha1", "sha256"])
@pytest.mark.parametrize("size", [0, *SIZES])
def test_a_wrong_trailer_stores_nothing(store, mode, algorithm, size):
    wrong = checksum(algorithm, b"other")
    upload = Upload.chunked(
        store.s3, store.path("k"), noise(size), mode, algorithm=algorithm, digest=wrong
    )
    assert assert_refused(store, upload).error == (400, "BadDigest")


@pytest.mark.parametrize(
    ("algorithm", "digest"), [("crc32c", "4waSgw=="), ("crc64nvme", "rosUhgp5mIg=")]
)
def test_the_other_crcs_are_verified(store, algorithm, digest):
    """The digests are the published check values, which are those of "123456789"."""

    def upload(data):
        return Upload.chunked(store.s3, store.path("k"), data, algorithm=algorithm, digest=digest)

    assert_refused(store, upload(b"123456780"))
    upload(b"123456789").send().ok()
    assert store.held("k") == b"123456789"


def test_a_promised_trailer_must_come(store):
    upload = Upload.chunked(store.s3, store.path("k"), noise(1000))
    upload.body = upload.body[: upload.body.rindex(b"x-amz-checksum")] + b"\r\n"
    assert_refused(store, upload)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("error", [-1, 1])
def test_a_stream_of_another_length_than_declared_stores_nothing(store, mode, size, error):
    headers = {"x-amz-decoded-content-length": str(size + error)}
    upload = Upload.chunked(store.s3, store.path("k"), noise(size), mode, headers=headers)
    assert_refused(store, upload)


@pytest.mark.parametrize("mode", MODES)
def test_a_stream_that_ends_between_chunks_stores_nothing(store, mode):
    data = noise(128 << 10)
    upload = Upload.chunked(store.s3, store.path("k"), data, mode)
    upload.body = upload.body[: upload.body.index(data[: 64 << 10]) + (64 << 10) + 2]
    assert_refused(store, upload)


@pytest.mark.parametrize("mode", MODES)
def test_hanging_up_before_the_last_chunk_stores_nothing(store, mode):
    store.cache("k", b"old")
    upload = Upload.chunked(store.s3, store.path("k"), noise(2 * MIB), mode)
    upload.abandon(upload.body.rindex(b"\r\n0") + 2)
    assert store.held("k") == store.get("k").body == b"old"


@pytest.mark.parametrize("mode", [SIGNED, SIGNED_TRAILER])
def test_a_chunk_changed_in_transit_stores_nothing(store, mode):
    upload = Upload.chunked(store.s3, store.path("k"), noise(100_000) + b"the end", mode)
    upload.body = upload.body.replace(b"the end", b"THE END")
    assert_refused(store, upload)


@pytest.mark.parametrize(
    "body", [b"zz\r\nabc\r\n", b"f" * 40 + b"\r\nabc", b"3\r\nabcdef", b"\r\n"]
)
def test_broken_framing_stores_nothing(store, body):
    upload = Upload.chunked(store.s3, store.path("k"), b"abc")
    upload.body = body
    assert_refused(store, upload)
