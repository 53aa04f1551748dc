"""A passing fault at the origin is ridden out and logged, and a lasting one names its cause."""

from collections import Counter

import pytest
from made_up import BUCKET, made_up, read_ids, read_keys
from samples import Job, numbered
from sharded import dataset

from harness import Cut, FaultyOrigin, Refuse, Stall
from harness.store import VIA_S3S

# Each test of a silence waits this out.
PATIENCE = {"origin_timeout": "2s"}
THROTTLES = [
    Refuse(400, "ThrottlingException"),
    Refuse(400, "Throttling"),
    Refuse(400, "RequestLimitExceeded"),
    Refuse(429, "TooManyRequestsException"),
    Refuse(400, "RequestTimeout"),
    Refuse(403, "RequestTimeTooSkewed"),
]


@pytest.mark.parametrize("fault", THROTTLES, ids=lambda fault: fault.code)
def test_a_passing_refusal_does_not_end_training(cloud, serve, fault):
    samples = made_up(4, 100)
    with FaultyOrigin(cloud(samples)) as origin:
        for key in ["", *samples]:
            origin.inject(fault, "GET", key, times=2)
        proxy = serve(origin)
        job = Job(proxy.s3, BUCKET, sampling="uniform")
        read_ids(job, samples, job.ids(0), 4)
        assert [len(origin.seen("GET", key)) for key in samples] == [3] * 4
        assert fault.code in proxy.log


@pytest.mark.parametrize("fault", [THROTTLES[0], THROTTLES[-1]], ids=lambda fault: fault.code)
def test_a_lasting_refusal_reaches_the_client_with_its_cause(cloud, serve, fault):
    with FaultyOrigin(cloud({"k": b"data"})) as origin:
        origin.inject(fault)
        response = serve(origin, origin_timeout="500ms").s3.get(BUCKET, "k")
        assert response.status >= 400
        assert fault.code.encode() in response.body


def test_a_broken_page_of_a_listing_is_the_only_one_asked_for_again(cloud, serve):
    keys = numbered(3500)
    with FaultyOrigin(cloud(dict.fromkeys(keys, b"data"))) as origin:
        for last, fault in ((keys[999], Cut(100)), (keys[2999], Stall(after=100))):
            origin.inject(fault, times=1, when=lambda r, last=last: last in r.query.values())
        assert Job(serve(origin, **PATIENCE).s3, BUCKET).keys == keys
        pages = Counter(request.query.get("continuation-token") for request in origin.seen())
        assert pages == {None: 1, keys[999]: 2, keys[1999]: 1, keys[2999]: 2}


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_a_broken_read_of_a_shard_is_the_only_one_made_again(cloud, serve, kind):
    data = dataset(kind, files=4, each=20)
    healthy, *broken = data.objects
    with FaultyOrigin(cloud(data.objects)) as origin:
        for key, fault in zip(broken, (Cut(5), Stall(after=5), Stall()), strict=True):
            origin.inject(fault, "GET", key, times=1)
        job = data.job(serve(origin, **PATIENCE), sampling="uniform")
        usual = len(origin.seen("GET", healthy))
        assert [len(origin.seen("GET", key)) for key in broken] == [usual + 1] * 3
        assert len(origin.seen("GET", "")) == 1
        data.epoch(job, 0)


@pytest.mark.parametrize("fault", [Cut(20), Stall(after=20), Stall()], ids=str)
def test_a_broken_read_of_a_manifest_is_made_again(cloud, serve, fault):
    samples = made_up(10, 100)
    with FaultyOrigin(cloud({**samples, "list.txt": "\n".join(samples).encode()})) as origin:
        origin.inject(fault, "GET", "list.txt", times=1)
        job = Job(serve(origin, **PATIENCE).s3, BUCKET, manifest="list.txt")
        assert job.keys == list(samples)
        assert len(origin.seen("GET", "list.txt")) == 2


def test_a_read_that_meets_silence_once_is_made_again(cloud, serve):
    samples = made_up(2, 100)
    with FaultyOrigin(cloud(samples)) as origin:
        for key, fault in zip(samples, (Stall(), Stall(after=5)), strict=True):
            origin.inject(fault, "GET", key, times=1)
        read_keys(serve(origin, **PATIENCE), samples, list(samples), 2)


def test_an_error_from_the_origin_has_one_request_id(minio_store):
    minio_store.plant("k", b"data")
    errors = [
        minio_store.get("missing"),
        minio_store.get("missing", query=VIA_S3S),
        minio_store.get("missing", query="tagging"),
        minio_store.put("k", b"new", {"if-none-match": "*"}),
        minio_store.s3.request("GET", "/no-such-bucket?list-type=2"),
    ]
    for error in errors:
        in_body = [element.text for element in error.xml().findall("RequestId")]
        assert in_body == [error.headers["x-amz-request-id"]], error
