"""`/job`: which samples a job has, when a definition is the same, and whose a job is."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from samples import Job, body_of, frames, lay_out, numbered, unique, write

from harness import Hold, Keys, Proxy, Refuse, wait_until
from harness.faults import SHORT_TIMEOUT

INVALID = (400, "InvalidRequest")
OTHER_ROUTES = {
    "/plan": {"epoch": 0},
    "/importance": {"ids": [0], "losses": [1.0]},
    "/batch": {"ids": [0]},
}


@pytest.fixture
def bucket(origin):
    return lay_out(origin, numbered(20) + numbered(5, "val/"))


def test_ids_are_positions_among_the_byte_sorted_keys(proxy, origin):
    keys = [
        "t/a/b",
        "t/a-b",
        "t/a.b",
        "t/B",
        "t/a0",
        "t/é",
        "t/z",
        "t/고양이",
        "t/a b",
        "t/10",
        "t/9",
    ]
    job = Job(proxy.s3, lay_out(origin, [*keys, "u/other"]), prefix="t/")
    assert job.keys == sorted(keys, key=str.encode)
    assert job.read(list(range(len(keys)))) == [body_of(key) for key in job.keys]


def test_the_reply_holds_keys_only_on_request(proxy, bucket):
    reply = Job(proxy.s3, bucket, prefix="train/").send().ok().json()
    assert reply["samples"] == 20
    assert "keys" not in reply


def test_without_a_prefix_the_job_is_the_whole_bucket(proxy, bucket):
    assert Job(proxy.s3, bucket).keys == numbered(20) + numbered(5, "val/")


def test_a_listing_of_many_pages_leaves_out_folder_markers(serve, minio):
    keys = numbered(1005)
    bucket = minio.bucket(dict.fromkeys([*keys, "train/empty/"], b""))
    assert Job(serve(minio).s3, bucket, prefix="train/").keys == keys


def test_given_keys_keep_their_order(proxy, bucket):
    keys = numbered(20)[::-3]
    job = Job(proxy.s3, bucket, keys=keys)
    assert job.keys == keys
    assert job.read([0, 1]) == [body_of(key) for key in keys[:2]]


def test_a_job_can_take_the_samples_of_another_and_outlive_it(proxy, origin, bucket):
    first = Job(proxy.s3, bucket, prefix="train/")
    first.plan(0, ids=[0] * 20)
    write(origin, bucket, {"train/new": b"new"})
    second = Job(proxy.s3, bucket, samples_of=first.name)
    proxy.admin("DELETE", f"/jobs/{first.name}").ok()
    assert (second.keys, second.fingerprint) == (first.keys, first.fingerprint)
    assert sorted(second.train(0)) == list(range(20))


def test_suffixes_match_in_any_letter_case(proxy, origin):
    bucket = lay_out(origin, ["a.JPG", "b.jpg", "c.Png", "d.txt", "e.jpg.bak"])
    assert Job(proxy.s3, bucket, suffixes=[".jpg", ".PNG"]).keys == ["a.JPG", "b.jpg", "c.Png"]


@pytest.mark.parametrize(
    "text",
    [
        "b 1\nc,é\na",
        "b 1\nc,é\na\n",
        "b 1\r\nc,é\r\na\r\n",
        "\ufeffb 1\n\nc,é\na\n\n",
        '["b 1", "c,é", "a"]',
        '\ufeff\n [\n "b 1",\n "c,\\u00e9",\n "a"\n]\n',
    ],
    ids=["bare", "final-newline", "crlf", "bom-and-blank-lines", "json", "json-with-bom"],
)
def test_a_manifest_lists_the_keys_in_its_own_order(proxy, origin, text):
    bucket = write(origin, lay_out(origin, ["a", "b 1", "c,é", "d"]), {"list": text.encode()})
    assert Job(proxy.s3, bucket, manifest="list").keys == ["b 1", "c,é", "a"]


def test_a_manifest_of_several_blocks_is_read_whole(proxy, origin):
    keys = numbered(200_000)
    bucket = write(origin, unique("data"), {"list": "\n".join(keys).encode(), keys[0]: b""})
    assert Job(proxy.s3, bucket, manifest="list", sampling="uniform").keys == keys


def test_a_manifest_spares_the_listing(serve, minio, faulty):
    bucket = minio.bucket({"list": b"a\nb\n", "a": b""})
    assert Job(serve(faulty).s3, bucket, manifest="list").keys == ["a", "b"]
    assert {request.key for request in faulty.seen("GET")} == {"list"}


@pytest.mark.parametrize("body", [b"", b"\n\n", b"[]", b'["a", 2]', b'["a", ', b"a\n\xff\xfe\n"])
def test_a_manifest_without_usable_keys_is_refused(proxy, origin, body):
    bucket = write(origin, unique("data"), {"list": body})
    reply = proxy.post("/job", {"job": unique("job"), "bucket": bucket, "manifest": "list"})
    assert reply.error == INVALID


def test_the_fingerprint_covers_the_keys_in_order_however_they_came(proxy, origin, bucket):
    keys = numbered(20)
    write(origin, bucket, {"list": "\n".join(keys).encode(), keys[0]: b""})
    listed = Job(proxy.s3, bucket, prefix="train/").fingerprint
    assert Job(proxy.s3, bucket, keys=keys, seed=3).fingerprint == listed
    assert Job(proxy.s3, bucket, manifest="list").fingerprint == listed
    others = [keys[::-1], keys[:-1], [keys[0] + keys[1][:3], keys[1][3:], *keys[2:]]]
    assert listed not in {Job(proxy.s3, bucket, keys=other).fingerprint for other in others}


@pytest.mark.parametrize("route", OTHER_ROUTES)
def test_the_other_routes_check_the_job_and_its_fingerprint(proxy, bucket, route):
    job, fields = Job(proxy.s3, bucket), OTHER_ROUTES[route]
    wrong = Job(proxy.s3, bucket, prefix="val/").fingerprint
    job.post(route, fingerprint=job.fingerprint, **fields).ok()
    assert job.post(route, fingerprint=wrong, **fields).error == (409, "FingerprintMismatch")
    assert proxy.post(route, {"job": "absent", **fields}).error == (404, "UnknownJob")


def test_the_same_definition_again_changes_nothing(proxy, origin, bucket):
    job = Job(proxy.s3, bucket, prefix="train/")
    order = list(range(20))
    job.plan(0, ids=order)
    write(origin, bucket, {"train/!new": b"new"})
    for changes in ({}, {"replace": True}, {"wait": False}, {"seed": 0, "sampling": "policy"}):
        assert job.send(**changes).ok().json()["fingerprint"] == job.fingerprint
        assert job.ids(0) == order


def test_ranks_that_send_one_definition_at_once_share_one_listing(serve, minio, faulty):
    proxy, bucket = serve(faulty), minio.bucket(dict.fromkeys(numbered(5), b"x"))
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda _: proxy.post("/job", {"job": "j", "bucket": bucket}), range(8))
    assert len({reply.ok().json()["fingerprint"] for reply in replies}) == 1
    assert len(faulty.seen("GET", "")) == 1


@pytest.mark.parametrize(
    "change",
    [{"prefix": "val/"}, {"seed": 1}, {"sampling": "uniform"}, {"epochs": 3}, {"suffixes": ["1"]}],
    ids=str,
)
def test_another_definition_needs_replace(proxy, bucket, change):
    job = Job(proxy.s3, bucket, prefix="train/")
    job.plan(0, ids=[0] * 20)
    assert job.send(**change).error == (409, "JobConflict")
    assert job.ids(0) == [0] * 20
    samples = job.send(**change, replace=True).ok().json()["samples"]
    assert sorted(job.ids(0)) == list(range(samples))


def test_another_run_lists_again_and_inherits_no_plan(proxy, origin, bucket):
    job = Job(proxy.s3, bucket, prefix="train/", run="first")
    job.plan(0, ids=[0] * 20)
    write(origin, bucket, {"train/new": b"new"})
    assert job.send(run="second").ok().json()["samples"] == 21
    assert sorted(job.ids(0)) == list(range(21))


def test_without_waiting_a_job_answers_202_until_it_is_indexed(serve, minio, faulty):
    proxy, bucket = serve(faulty), minio.bucket(dict.fromkeys(numbered(1005), b""))
    faulty.inject(hold := Hold(), "GET", "", when=lambda r: "continuation-token" in r.query)
    definition = {"job": "j", "bucket": bucket, "wait": False}
    assert proxy.post("/job", definition).status == 202
    assert hold.reached.wait(60)
    wait_until(lambda: proxy.post("/job", definition).json()["indexed"] == 1000, "progress")
    assert proxy.post("/job", definition).json()["state"] == "indexing"
    for route, fields in OTHER_ROUTES.items():
        assert proxy.post(route, {"job": "j", **fields}).error == (503, "JobIndexing")
    hold.release.set()
    wait_until(lambda: proxy.post("/job", definition).status == 200, "the index")
    assert proxy.post("/job", definition).json()["samples"] == 1005


def test_polling_learns_that_indexing_failed(proxy):
    definition = {"job": unique("job"), "bucket": "absent", "wait": False}

    def outcome():
        reply = proxy.post("/job", definition)
        return reply.status != 202 and reply

    assert wait_until(outcome, "the failure").error == (404, "NoSuchBucket")


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"bucket": "absent"}, (404, "NoSuchBucket")),
        ({"manifest": "absent"}, (404, "NoSuchKey")),
        ({"prefix": "nothing/"}, INVALID),
        ({"suffixes": [".none"]}, INVALID),
        ({"keys": []}, INVALID),
        ({"keys": [""]}, INVALID),
        ({"keys": ["train/000000"] * 2}, INVALID),
        ({"samples_of": "absent"}, (404, "UnknownJob")),
        ({"keys": "train/000000"}, INVALID),
        ({"keys": ["train/000000"], "manifest": "list"}, INVALID),
        ({"job": ""}, INVALID),
        ({"job": "j" * 5000}, INVALID),
        ({"job": 7}, INVALID),
        ({"bucket": None}, INVALID),
        ({"format": "zip"}, INVALID),
        ({"sampling": "absent"}, INVALID),
        ({"sampling": "carousel", "params": {"fetch": 7}}, INVALID),
        ({"sampling": "carousel", "params": {"fecth": 0.5}}, INVALID),
        ({"seed": "one"}, INVALID),
        ({"epochs": -1}, INVALID),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_definition_is_refused_and_changes_nothing(proxy, bucket, fields, error):
    name = unique("job")
    assert proxy.post("/job", {"job": name, "bucket": bucket, **fields}).error == error
    assert proxy.post("/plan", {"job": name, "epoch": 0}).error == (404, "UnknownJob")

    job = Job(proxy.s3, bucket)
    job.plan(0, ids=[0] * 25)
    assert job.send(**fields, replace=True).error == error
    assert job.ids(0) == [0] * 25


@pytest.mark.parametrize("route", ["/job", *OTHER_ROUTES])
def test_a_malformed_body_is_400_and_an_unknown_field_is_named(proxy, bucket, route):
    job = Job(proxy.s3, bucket)
    good = {"job": job.name, **OTHER_ROUTES.get(route, {"bucket": bucket})}
    text = json.dumps(good).encode()
    for body in (b"", b"{}", b"[]", b"null", b"\xff", text[:-1], text + b"x", b"[" * 100_000):
        assert proxy.post(route, body).error == INVALID, body[:50]
    reply = proxy.post(route, good | {"colour": 1})
    assert reply.error == INVALID
    assert "colour" in reply.json()["error"]["message"]
    proxy.post(route, good).ok()


def test_a_job_beyond_the_job_memory_is_refused(serve, root):
    bucket = write(root, "data", {"list": "\n".join(numbered(2_000_000)).encode(), "a": b"a"})
    proxy = serve(root, job_memory="32MiB")
    definition = {"job": "j", "bucket": bucket, "sampling": "uniform"}
    assert proxy.post("/job", definition | {"manifest": "list"}).error == (413, "TooLarge")
    proxy.post("/job", definition | {"keys": ["a"]}).ok()


def test_an_origin_that_is_down_is_503_and_the_job_can_be_made_later(serve, minio, faulty):
    proxy, bucket = serve(faulty, origin_timeout=SHORT_TIMEOUT), minio.bucket({"a": b"a"})
    faulty.inject(Refuse(500, "InternalError"))
    assert proxy.post("/job", {"job": "j", "bucket": bucket}).error == (503, "OriginUnavailable")
    faulty.heal()
    assert proxy.post("/job", {"job": "j", "bucket": bucket}).ok().json()["samples"] == 1


def test_a_job_shows_in_status_and_metrics_until_it_is_deleted(serve, root):
    proxy = serve(root)
    job = Job(proxy.s3, lay_out(root, numbered(20)))
    job.plan(4, ids=[0, 1, 2, 3, 4] * 4)
    job.read(job.ids(4))
    assert job.name in json.dumps(proxy.status()["jobs"])
    assert proxy.metric("awning_job_epoch", job=job.name) == 4
    assert proxy.metric("awning_job_coverage_ratio", job=job.name) == 0.25
    proxy.admin("DELETE", f"/jobs/{job.name}").ok()
    assert job.post("/plan", epoch=4).error == (404, "UnknownJob")
    assert job.name not in json.dumps(proxy.status()["jobs"])
    assert proxy.admin("DELETE", f"/jobs/{job.name}").status == 404


def test_a_bucket_may_have_the_name_of_a_route(proxy, origin):
    s3 = proxy.s3.boto3()
    for bucket in ("job", "plan", "importance", "batch"):
        write(origin, bucket, {"a": b"a", "b": b"b"})
        s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": "a"}]})
        assert [item["Key"] for item in s3.list_objects_v2(Bucket=bucket)["Contents"]] == ["b"]
        assert Job(proxy.s3, bucket).read([0]) == [b"b"]


class TestKeys:
    alice, bob = Keys("alice", "alice-secret-key"), Keys("bob", "bob-secret-key")

    @pytest.fixture
    def proxy(self, origin, tmp_path_factory):
        for bucket in ("shared", "private"):
            write(origin, bucket, {"a": b"a"})
        config = tmp_path_factory.mktemp("config") / "awning.toml"
        config.write_text(
            f'[[keys]]\naccess_key = "alice"\nsecret_key = "{self.alice.secret}"\n'
            f'[[keys]]\naccess_key = "bob"\nsecret_key = "{self.bob.secret}"\n'
            'buckets = ["shared"]\nread_only = true\n'
        )
        with Proxy(origin, config=config) as proxy:
            yield proxy

    @pytest.mark.parametrize("keys", [None, Keys("alice", "wrong"), Keys("eve", "any"), bob])
    def test_a_job_answers_only_the_key_that_made_it(self, proxy, keys):
        job, other = Job(proxy.s3.using(self.alice), "shared"), proxy.s3.using(keys)
        for route, fields in OTHER_ROUTES.items():
            assert other.post(route, {"job": job.name, **fields}).status == 403
        for changes in ({}, {"replace": True, "seed": 1}, {"run": "mine"}):
            assert other.post("/job", job.definition | changes).status == 403
        assert other.post("/job", {"job": unique("job"), "samples_of": job.name}).status == 403
        assert job.read([0]) == [b"a"]

    def test_a_key_that_only_reads_trains_on_its_own_buckets_alone(self, proxy):
        bob = proxy.s3.using(self.bob)
        job = Job(bob, "shared")
        assert job.read(job.ids(0)) == [b"a"]
        job.report([0], [1.0])
        assert frames(bob.post("/batch", {"bucket": "shared", "keys": ["a"]}))[0].body == b"a"
        for route, fields in {
            "/job": {"job": "j"},
            "/batch": {},
            "/importance": {"losses": [1]},
        }.items():
            reply = bob.post(route, {"bucket": "private", "keys": ["a"], **fields})
            assert reply.error == (403, "AccessDenied")

    def test_a_body_that_differs_from_the_signed_one_changes_nothing(self, proxy):
        alice, name = proxy.s3.using(self.alice), unique("job")
        digest = {"x-amz-content-sha256": "0" * 64}
        assert alice.post("/job", {"job": name, "bucket": "shared"}, digest).status in (400, 403)
        assert alice.post("/plan", {"job": name, "epoch": 0}).error == (404, "UnknownJob")
        unsigned = {"x-amz-content-sha256": "UNSIGNED-PAYLOAD"}
        alice.post("/job", {"job": name, "bucket": "shared"}, unsigned).ok()
