"""GetObject and HeadObject answer as S3 does, cached or not."""

from contextlib import closing
from datetime import timedelta
from email.utils import format_datetime, parsedate_to_datetime

import pytest

from harness import MIB, Response
from harness.store import VIA_S3S, checksum, noise

SMALL = 1000
LARGE = 3 * MIB + 17
STORED_HEADERS = {
    "content-type": "image/png",
    "cache-control": "max-age=60",
    "content-disposition": 'attachment; filename="cat.png"',
    "content-encoding": "gzip",
    "content-language": "ko",
    "expires": "Thu, 01 Jan 2099 00:00:00 GMT",
    "x-amz-meta-label": "tabby cat",
    "x-amz-meta-camera_id": "7",
}


@pytest.mark.parametrize("size", [0, 1, SMALL, MIB - 1, MIB, MIB + 1, 2 * MIB, LARGE])
def test_an_object_comes_back_whole(store, size):
    data = store.plant("k", noise(size))
    for response in store.reads("k"):
        assert (response.status, response.body) == (200, data)
        assert response.headers["content-length"] == str(size)
        assert response.headers["accept-ranges"] == "bytes"
        assert "content-range" not in response.headers


@pytest.mark.parametrize(
    ("size", "asked", "first", "last"),
    [
        (SMALL, "0-0", 0, 0),
        (SMALL, "10-19", 10, 19),
        (SMALL, "0-", 0, SMALL - 1),
        (SMALL, "999-", 999, 999),
        (SMALL, "-1", 999, 999),
        (SMALL, "-5000", 0, SMALL - 1),
        (SMALL, "990-5000", 990, SMALL - 1),
        (SMALL, f"0-{2**63 - 2}", 0, SMALL - 1),
        (LARGE, "0-", 0, LARGE - 1),
        (LARGE, "-1", LARGE - 1, LARGE - 1),
        (LARGE, f"-{MIB + 20}", LARGE - MIB - 20, LARGE - 1),
        (LARGE, f"-{2 * LARGE}", 0, LARGE - 1),
        (LARGE, f"{MIB - 1}-{MIB}", MIB - 1, MIB),
        (LARGE, f"{MIB}-{2 * MIB - 1}", MIB, 2 * MIB - 1),
        (LARGE, f"5-{3 * MIB + 5}", 5, 3 * MIB + 5),
        (LARGE, f"{3 * MIB}-{9 * MIB}", 3 * MIB, LARGE - 1),
    ],
)
def test_a_range_gives_its_bytes(store, size, asked, first, last):
    data = store.plant("k", noise(size))
    for response in store.reads("k", {"range": f"bytes={asked}"}):
        assert (response.status, response.body) == (206, data[first : last + 1])
        assert response.headers["content-range"] == f"bytes {first}-{last}/{size}"


@pytest.mark.parametrize(
    ("size", "asked"),
    [
        (0, "0-9"),
        (SMALL, "1000-"),
        (SMALL, "2000-3000"),
        (SMALL, f"{5 * MIB}-"),
        (LARGE, f"{LARGE}-"),
        (LARGE, f"{9 * MIB}-{10 * MIB}"),
    ],
)
def test_a_range_past_the_end_is_416_with_the_size(store, size, asked):
    store.plant("k", noise(size))
    for response in store.reads("k", {"range": f"bytes={asked}"}):
        assert response.error == (416, "InvalidRange")
        assert response.xml().findtext("ActualObjectSize") == str(size)
        assert response.headers["content-range"] == f"bytes */{size}"


def test_a_suffix_of_no_bytes_is_416(store):
    store.plant("k", noise(SMALL))
    assert {r.error for r in store.reads("k", {"range": "bytes=-0"})} == {(416, "InvalidRange")}


@pytest.mark.parametrize("asked", ["bytes=0-1,5-6", "bytes=a-b", "bytes=", "lines=1-2", "0-5"])
def test_a_range_that_s3_cannot_parse_is_ignored(store, asked):
    data = store.plant("k", noise(SMALL))
    for query in ("", "", VIA_S3S):
        response = store.get("k", {"range": asked}, query)
        assert (response.status, response.body) == (200, data)


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize(
    ("conditions", "status"),
    [
        ({"if-match": "{etag}"}, 200),
        ({"if-match": "{bare}"}, 200),
        ({"if-match": "*"}, 200),
        ({"if-match": '"other"'}, 412),
        ({"if-none-match": "{etag}"}, 304),
        ({"if-none-match": "*"}, 304),
        ({"if-none-match": '"other"'}, 200),
        ({"if-modified-since": "{before}"}, 200),
        ({"if-modified-since": "{modified}"}, 304),
        ({"if-unmodified-since": "{before}"}, 412),
        ({"if-unmodified-since": "{modified}"}, 200),
        ({"if-match": "{etag}", "if-unmodified-since": "{before}"}, 200),
        ({"if-none-match": "{etag}", "if-modified-since": "{before}"}, 304),
        ({"if-match": "{etag}", "range": "bytes=0-9"}, 206),
        ({"if-match": '"other"', "range": "bytes=0-9"}, 412),
        ({"if-none-match": "{etag}", "range": "bytes=0-9"}, 304),
    ],
    ids=lambda value: " ".join(map("=".join, value.items())) if isinstance(value, dict) else None,
)
def test_conditions_are_judged_as_s3_judges_them(store, size, conditions, status):
    data = store.plant("k", noise(size))
    head = store.head("k").ok()
    modified = head.headers["last-modified"]
    before = format_datetime(parsedate_to_datetime(modified) - timedelta(hours=1), usegmt=True)
    facts = {"etag": head.etag, "bare": head.etag[1:-1], "modified": modified, "before": before}
    headers = {name: value.format(**facts) for name, value in conditions.items()}

    for response in store.reads("k", headers):
        assert response.status == status
        if status == 412:
            assert response.error == (412, "PreconditionFailed")
        else:
            assert response.body == {200: data, 206: data[:10], 304: b""}[status]
            assert (response.etag, response.headers["last-modified"]) == (head.etag, modified)
    assert {r.status for r in store.reads("k", headers, method="HEAD")} == {status}


def test_a_condition_may_list_several_etags(store):
    store.plant("k", b"data")
    listed = f'"other", {store.head("k").etag}'
    assert {r.status for r in store.reads("k", {"if-match": listed})} == {200}
    assert {r.status for r in store.reads("k", {"if-none-match": listed})} == {304}


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_a_hit_carries_the_stored_headers(store, size, method):
    etag = store.put("k", noise(size), STORED_HEADERS).ok().etag
    responses = store.reads("k", method=method)
    for response in responses:
        assert {name: response.headers[name] for name in STORED_HEADERS} == STORED_HEADERS
        assert response.etag == etag
    assert len({response.headers["last-modified"] for response in responses}) == 1


def test_a_hit_carries_the_etag_and_date_of_the_origin(minio_store):
    minio_store.plant("k", b"data")
    expected = minio_store.direct.head("k")
    for response in minio_store.reads("k"):
        for name in ("etag", "last-modified", "content-type"):
            assert response.headers.get_all(name) == [expected.headers[name]]


def test_response_overrides_apply_to_their_request_only(store):
    store.put("k", b"data", STORED_HEADERS).ok()
    query = (
        "response-content-type=text%2Fplain&response-cache-control=no-store"
        "&response-content-disposition=inline&response-content-language=fr"
        "&response-content-encoding=identity"
        "&response-expires=Fri%2C%2001%20Jan%202100%2000%3A00%3A00%20GMT"
    )
    for response in store.reads("k", query=query):
        assert response.body == b"data"
        assert response.headers.get_all("content-type") == ["text/plain"]
        assert response.headers.get_all("cache-control") == ["no-store"]
        assert response.headers.get_all("content-disposition") == ["inline"]
        assert response.headers.get_all("content-language") == ["fr"]
        assert response.headers.get_all("content-encoding") == ["identity"]
        assert response.headers.get_all("expires") == ["Fri, 01 Jan 2100 00:00:00 GMT"]
    assert store.get("k").headers["content-type"] == "image/png"


def test_the_parameters_that_sdks_add_do_not_bypass_the_cache(store):
    data = store.plant("k", noise(SMALL))
    for response in store.reads("k", {"x-amz-checksum-mode": "ENABLED"}, "x-id=GetObject"):
        assert response.body == data


@pytest.mark.parametrize("size", [0, SMALL, LARGE])
def test_head_gives_the_length_of_the_object(store, size):
    store.plant("k", noise(size))
    for response in store.reads("k", method="HEAD"):
        assert (response.status, response.headers["content-length"]) == (200, str(size))


def test_head_of_a_range_gives_the_length_of_the_range(store):
    store.plant("k", noise(SMALL))
    for response in store.reads("k", {"range": "bytes=10-19"}, method="HEAD"):
        assert response.headers["content-length"] == "10"
        assert response.headers["content-range"] == f"bytes 10-19/{SMALL}"


def test_head_of_an_uncached_object_fetches_no_bytes(faulty_store, faulty):
    store = faulty_store()
    store.plant("k", noise(LARGE))
    assert store.head("k").ok().headers["content-length"] == str(LARGE)
    assert [request.method for request in faulty.seen(key="k")] == ["HEAD"]


def test_a_small_object_costs_one_get_and_no_head(faulty_store, faulty):
    store = faulty_store()
    data = store.plant("k", noise(SMALL))
    assert [store.get("k").body for _ in range(3)] == [data] * 3
    assert [request.method for request in faulty.seen(key="k")] == ["GET"]


@pytest.mark.parametrize("query", ["", f"?{VIA_S3S}"])
def test_the_connection_survives_a_head_of_a_missing_key(store, query):
    store.plant("there", b"data")
    with closing(store.s3.connect()) as connection:

        def ask(method, key):
            target = store.path(key) + query
            connection.request(method, target, headers=store.s3.sign(method, target))
            return Response.read(connection.getresponse())

        for _ in range(2):
            missing = ask("HEAD", "missing")
            socket = connection.sock
            assert (missing.status, missing.body) == (404, b"")
            assert ask("GET", "there").body == b"data"
            assert connection.sock is socket is not None


def test_what_is_missing_is_named_in_the_error(store):
    for response in store.reads("missing"):
        assert response.error == (404, "NoSuchKey")
        assert "xml" in response.headers["content-type"]
    for query in ("", f"?{VIA_S3S}"):
        assert store.s3.get("no-such-bucket", "k", query=query).error == (404, "NoSuchBucket")


def test_a_missing_key_is_found_as_soon_as_it_exists(store):
    assert store.get("k").status == store.head("k").status == 404
    store.plant("k", b"data")
    assert store.get("k").body == b"data"


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_a_checksum_comes_only_with_the_whole_object_and_on_request(store, size):
    data = noise(size)
    name, mode = "x-amz-checksum-crc32", {"x-amz-checksum-mode": "ENABLED"}
    store.put("k", data, {name: checksum("crc32", data)}).ok()
    for method in ("GET", "HEAD"):
        for response in store.reads("k", mode, method=method):
            assert response.headers[name] == checksum("crc32", data)
    for response in store.reads("k", {**mode, "range": "bytes=0-9"}):
        assert (response.status, response.headers[name]) == (206, None)
    for response in store.reads("k"):
        assert response.headers[name] is None


def test_an_object_larger_than_the_cache_streams_through(new_store):
    store = new_store(memory="2MiB")
    data = store.plant("k", noise(24 * MIB + 3))
    for _ in range(2):
        assert store.get("k").body == data
        assert store.get("k", {"range": f"bytes={MIB + 1}-"}).body == data[MIB + 1 :]
        assert store.proxy.metric("awning_cache_bytes") <= 2 * MIB


def test_a_small_range_of_a_large_object_fetches_little_of_it(new_store):
    store = new_store()
    data = store.plant("k", noise(32 * MIB))
    assert store.get("k", {"range": "bytes=-100"}).body == data[-100:]
    assert store.get("k", {"range": "bytes=9000000-9000099"}).body == data[9000000:9000100]
    assert store.proxy.fetched_bytes() <= 8 * MIB
