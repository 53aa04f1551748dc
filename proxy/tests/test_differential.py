"""MinIO, the direct path and the s3s path give the same answers to the same seeded requests."""

import random
import re
from datetime import timedelta
from email.utils import format_datetime, parsedate_to_datetime

import pytest

from harness import MIB
from harness.store import VIA_S3S, checksum, noise, texts

SIZES = {"empty": 0, "one": 1, "x+y é": 1000, "block": MIB, "d/large": 2 * MIB + 9}
# These belong to one exchange or one server, not to the object.
INCIDENTAL = {"date", "x-amz-request-id", "x-amz-id-2"}
DESCRIBING = (
    "content-",
    "x-amz-meta-",
    "x-amz-checksum-",
    "etag",
    "last-modified",
    "cache-control",
)


def random_headers(rng, size, head):
    edges = [0, 1, size // 2, max(size - 1, 0), size, size + 1, MIB - 1, MIB]
    first, last = sorted(rng.choices(edges, k=2))
    # MinIO answers a suffix of an empty object with a range that ends at -1.
    ranges = [f"{first}-{last}", f"{first}-", *([f"-{last}"] if size else [])]
    modified = parsedate_to_datetime(head.headers["last-modified"])
    date = format_datetime(modified + timedelta(seconds=rng.choice([-5, 0, 5])), usegmt=True)
    etag = rng.choice([head.etag, '"other"', "*"])
    headers = {}
    if rng.random() < 0.6:
        headers["range"] = f"bytes={rng.choice(ranges)}"
    if rng.random() < 0.3:
        headers["x-amz-checksum-mode"] = "ENABLED"
    # One condition at most, and none beside a range that may be unsatisfiable: on the order of such
    # checks MinIO departs from S3.
    if rng.random() < 0.5 and ("range" not in headers or 0 < last < size):
        conditions = {"if-match": etag, "if-none-match": etag}
        conditions |= {"if-modified-since": date, "if-unmodified-since": date}
        headers |= [rng.choice(list(conditions.items()))]
    return headers


def essence(response):
    """What any S3 server must agree on."""
    if response.status >= 300:
        return response.error, response.etag if response.status == 304 else None
    headers = {name.lower(): value for name, value in response.headers.items()}
    describing = {name: value for name, value in headers.items() if name.startswith(DESCRIBING)}
    return response.status, describing, checksum("md5", response.body)


def everything(response):
    headers = [(name.lower(), value) for name, value in response.headers.items()]
    body = re.sub(rb"<RequestId>\w+", b"", response.body)
    return response.status, sorted(h for h in headers if h[0] not in INCIDENTAL), body


@pytest.mark.parametrize("seed", [1, 2])
def test_reads_agree(minio_store, seed):
    store, rng, heads = minio_store, random.Random(seed), {}
    for key, size in SIZES.items():
        data = noise(size)
        stored = {"x-amz-meta-label": "cat", "cache-control": "no-cache"}
        store.direct.put(key, data, stored | {"x-amz-checksum-crc32": checksum("crc32", data)}).ok()
        heads[key] = store.direct.head(key)

    for _ in range(150):
        key, method = rng.choice(list(SIZES)), rng.choice(["GET", "GET", "HEAD"])
        headers = random_headers(rng, SIZES[key], heads[key])
        key = "missing" if rng.random() < 0.05 else key
        expected = essence(store.direct.request(method, key, "", headers))
        responses = store.reads(key, headers, method=method)
        assert [essence(response) for response in responses] == [expected] * 4, (
            method,
            key,
            headers,
        )
        assert everything(responses[2]) == everything(responses[3]), (method, key, headers)


def test_listings_agree(minio_store):
    store, rng = minio_store, random.Random(3)
    folders = ["", "a/", "a/b/", "a-b/", "é +/"]
    keys = sorted(
        {f"{rng.choice(folders)}{rng.choice('xyz')}{rng.randrange(4)}" for _ in range(40)}
    )
    store.origin.fill(store.name, dict.fromkeys(keys, b"data"))

    def essence_of_page(response):
        page = response.ok().xml()
        fields = ["Contents/Key", "Contents/ETag", "Contents/Size", "Contents/LastModified"]
        fields += ["CommonPrefixes/Prefix", "IsTruncated", "KeyCount", "EncodingType"]
        return {field: texts(page, field) for field in fields}

    for _ in range(100):
        version = rng.choice([1, 2])
        choices = {
            "prefix": rng.choice(keys)[: rng.randrange(4)],
            "delimiter": rng.choice(["/", ""]),
            "max_keys": rng.choice([1, 5, 1000]),
            "encoding_type": "url",
        }
        given = {name: value for name, value in choices.items() if rng.random() < 0.6}
        expected = essence_of_page(store.direct.page(version, **given))
        for extra in ({}, {}, dict([VIA_S3S.split("=")])):
            assert essence_of_page(store.page(version, **given, **extra)) == expected, given
