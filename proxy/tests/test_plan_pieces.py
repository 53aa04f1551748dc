"""`/plan` in pieces, saved plans, and jobs too large to plan sample by sample."""

import struct

import pytest
from samples import chunks, write
from sharded import BUCKET, KeylessJob, dataset, pieces

from harness import MIB, Proxy
from harness.cloud import INSTANT, MadeUp, cloud_origin
from harness.cluster import pooled

DATA = dataset("tokens", files=7, each=143)
N = 1001
INVALID = (400, "InvalidRequest")
SAMPLERS = ["stream", "uniform", "shade", "carousel"]

BILLION = 10**9
SAMPLE = 4096
FILES = [MadeUp(f"{number:03}.bin", BILLION // 250 * SAMPLE) for number in range(250)]


@pytest.fixture(scope="module")
def proxy(origin):
    """Its cache holds about half of `DATA`."""
    write(origin, BUCKET, DATA.objects)
    with Proxy(origin, memory="2MiB") as proxy:
        yield proxy


@pytest.fixture(scope="module")
def terabytes():
    with cloud_origin({file.key: file for file in FILES}, INSTANT) as origin:
        yield origin


def joined(found, field="ids"):
    return [value for piece in found for value in piece[field]]


def piece(job, start, count, began=0, epoch=0, **fields):
    return job.plan(epoch, start=start, count=count, **{"from": began}, **fields)


def huge_job(proxy, **fields):
    definition = {"format": "tokens", "length": SAMPLE // 2, "dtype": "uint16"}
    return KeylessJob(proxy.s3, BUCKET, **definition | {"sampling": "stream"} | fields)


def check_huge(job, ids):
    for at, body in zip(ids, job.read(ids), strict=True):
        file, start = divmod(at * SAMPLE, FILES[0].size)
        assert body == FILES[file].read(start, start + SAMPLE)


@pytest.mark.parametrize("sampling", SAMPLERS)
@pytest.mark.parametrize(("world", "start", "count"), [(1, 0, 100), (4, 0, 50), (3, 400, 67)])
def test_a_ranks_pieces_add_up_to_its_share_of_the_plan(proxy, sampling, world, start, count):
    job = DATA.job(proxy, sampling=sampling)
    for rank in range(world):
        found = list(pieces(job, 0, count, start, rank=rank, world=world))
        whole = job.plan(0, rank=rank, world=world, start=start)
        assert {len(each["ids"]) for each in found[:-1]} == {count}
        assert (joined(found), joined(found, "weights")) == (whole["ids"], whole["weights"])
        assert [each["padding"] for each in found] == [0] * (len(found) - 1) + [whole["padding"]]
        assert {each["draws"] for each in found} == {N}


def test_a_piece_past_the_end_is_empty(proxy):
    job = DATA.job(proxy, sampling="stream")
    assert [len(piece(job, start, 10)["ids"]) for start in (N - 1, N, N + 500)] == [1, 0, 0]


def test_a_binary_piece_says_what_the_json_one_does(proxy):
    job = DATA.job(proxy, sampling="stream")
    request = {"job": job.name, "epoch": 0, "start": 30, "count": 5, "from": 0}
    plan = proxy.post("/plan", request | {"return_keys": True}).ok().json()
    reply = proxy.post("/plan", request, {"accept": "application/octet-stream"}).ok()
    assert list(struct.unpack("<Q5I5f", reply.body)) == [5, *plan["ids"], *plan["weights"]]
    assert reply.headers["x-awning-draws"] == str(N)
    assert plan["keys"] == [job.keys[at] for at in plan["ids"]]


@pytest.mark.parametrize("sampling", ["policy", "stream"])
def test_what_was_handed_out_is_frozen(serve, origin, proxy, sampling):
    own = serve(origin, memory="2MiB")
    job = DATA.job(own, sampling=sampling)
    first = piece(job, 0, 300)
    DATA.check(job, first["ids"], report=True)
    own.set_policy("carousel")
    assert piece(job, 0, 300) == first
    assert job.ids(0)[:300] == first["ids"]


def test_asking_for_pieces_marks_nothing_as_read(serve, cloud):
    data = dataset("tokens")
    origin = cloud(data.objects)
    job = data.job(serve(origin, memory=data.size // 10), sampling="stream")
    ahead = joined(pieces(job, 0, 1000))
    for start in range(0, len(ahead), 500):
        assert piece(job, start, 500)["ids"] == ahead[start : start + 500]
        data.check(job, ahead[start : start + 500])
    assert origin.counts().bytes / data.size <= 1.03
    assert origin.counts().gets < len(ahead) / 2


@pytest.mark.parametrize("length", [1, 10, 3 * N])
def test_an_installed_plan_may_have_any_length(proxy, length):
    job, ids = DATA.job(proxy), [at * 7 % N for at in range(length)]
    assert job.plan(0, ids=ids)["draws"] == length
    assert joined(pieces(job, 0, 400)) == ids
    assert job.ids(0, rank=0, world=2) == ids[::2]
    DATA.check(job, ids)


@pytest.mark.parametrize("sampling", SAMPLERS)
def test_a_saved_plan_resumes_on_a_proxy_with_another_memory(serve, origin, proxy, sampling):
    job = DATA.job(proxy, sampling=sampling)
    DATA.epoch(job, 0, report=True)
    whole, saved = job.plan(1), job.plan(1, save=True)
    assert (saved["epoch"], saved["draws"]) == (1, N)
    resumed = DATA.job(serve(origin, memory="512KiB"), sampling=sampling)
    shares = [
        piece(resumed, 401, N, 401, epoch=1, rank=rank, world=3, plan=saved["plan"])
        for rank in range(3)
    ]
    for rank, share in enumerate(shares):
        assert share["ids"] == whole["ids"][401 + rank :: 3]
        assert share["weights"] == pytest.approx(whole["weights"][401 + rank :: 3])
        DATA.check(resumed, share["ids"])


def test_a_resumed_stream_still_fetches_by_group(serve, cloud):
    data = dataset("tokens")
    origin, memory, half = cloud(data.objects), data.size // 10, len(data.samples) // 2
    job = data.job(serve(origin, memory=memory), sampling="stream")
    ids, saved = job.ids(0), job.plan(0, save=True)["plan"]
    resumed = data.job(serve(origin, memory=memory), sampling="stream")
    before = origin.counts()
    assert piece(resumed, half, half, half, plan=saved)["ids"] == ids[half:]
    data.check(resumed, ids[half:])
    fetched = origin.counts() - before
    # The groups that were open at the checkpoint are fetched again, and those fit the cache.
    assert fetched.bytes <= data.size / 2 + memory
    assert fetched.requests < half / 2


def test_a_saved_plan_does_not_replace_another(proxy):
    one, other = (DATA.job(proxy, sampling="stream", seed=seed) for seed in (1, 2))
    kept, saved = other.plan(0), one.plan(0, save=True)["plan"]
    assert other.post("/plan", epoch=0, plan=saved).error == (409, "PlanConflict")
    assert other.plan(0) == kept


@pytest.mark.parametrize("sampling", ["stream", "uniform"])
def test_a_saved_plan_that_is_damaged_or_of_other_samples_is_refused(proxy, sampling):
    saved = DATA.job(proxy, sampling=sampling).plan(0, save=True)["plan"]
    job = DATA.job(proxy, sampling=sampling)
    for text in ("", "not base64!", "AAAA" * 20, "////" * 20, saved[: len(saved) // 8 * 4]):
        assert job.post("/plan", epoch=0, plan=text).error == INVALID
    fewer = DATA.job(proxy, sampling=sampling, prefix="set/000.bin")
    assert fewer.post("/plan", epoch=0, plan=saved).error == INVALID
    assert sorted(job.ids(0)) == list(range(N))


@pytest.mark.parametrize(
    "fields", [{"count": 0}, {"count": -1}, {"ids": []}, {"ids": [N]}], ids=str
)
def test_a_bad_piece_or_order_is_refused(proxy, fields):
    assert DATA.job(proxy).post("/plan", epoch=0, **fields).error == INVALID


@pytest.mark.parametrize("sampling", ["stream", "uniform", "policy", "carousel"])
def test_a_billion_samples_are_served_in_bounded_memory(serve, terabytes, sampling):
    proxy = serve(terabytes, memory="256MiB")
    job = huge_job(proxy, sampling=sampling)
    assert (job.reply["samples"], job.reply["scored"]) == (BILLION, False)
    first = piece(job, 0, 2000)
    assert first["draws"] == BILLION
    for ids in chunks(first["ids"], 250):
        check_huge(job, ids)
    assert job.report(ids, [1.0] * len(ids)) == {"accepted": 0, "ignored": len(ids)}
    last = piece(job, BILLION - 100, 2000, BILLION - 100)["ids"]
    assert len(last) == 100
    check_huge(job, last)
    assert proxy.resident_peak() < 1024 * MIB


def test_a_billion_samples_are_not_listed_at_once(serve, terabytes):
    job = huge_job(serve(terabytes))
    whole = job.post("/plan", epoch=0)
    assert whole.error == (413, "TooLarge")
    assert "count" in whole.json()["error"]["message"]
    assert job.post("/plan", epoch=0, count=BILLION).error == (413, "TooLarge")
    assert job.send(return_keys=True).error == (413, "TooLarge")
    plan = piece(job, 0, 3, return_keys=True)
    per_file = BILLION // len(FILES)
    assert plan["keys"] == [f"{FILES[at // per_file].key}#{at % per_file}" for at in plan["ids"]]


def test_a_billion_samples_resume_exactly_from_a_small_checkpoint(serve, terabytes):
    job, start = huge_job(serve(terabytes, memory="256MiB")), BILLION // 2 + 1
    around = piece(job, start - 30_000, 60_000, start - 30_000)["ids"]
    assert len(set(around)) == len(around)
    saved = job.plan(0, save=True)["plan"]
    assert len(saved) < 16 * MIB
    resumed = huge_job(serve(terabytes, memory="128MiB"))
    for rank in range(3):
        ids = piece(resumed, start, 10_000, start, rank=rank, world=3, plan=saved)["ids"]
        assert ids == around[30_000 + rank :: 3]
    check_huge(resumed, ids[:8])


def test_a_huge_jobs_plan_outlives_a_crash_with_a_state_folder(serve, terabytes, tmp_path):
    proxy = serve(terabytes, state_dir=tmp_path / "state")
    job = huge_job(proxy)
    handed_out = piece(job, 5_000_000, 1000, 5_000_000)
    proxy.restart()
    assert piece(job, 5_000_000, 1000, 5_000_000) == handed_out
    check_huge(job, handed_out["ids"][:8])


def test_the_nodes_of_a_cluster_deal_pieces_of_one_huge_plan(terabytes, tmp_path):
    with pooled(terabytes, tmp_path, 2) as cluster:
        ranks = [huge_job(node, job="shared") for node in cluster.nodes]
        shares = [piece(job, 0, 500, rank=rank, world=2)["ids"] for rank, job in enumerate(ranks)]
        whole = piece(ranks[0], 0, 1000)["ids"]
        assert shares == [whole[::2], whole[1::2]]
        for job, share in zip(ranks, shares, strict=True):
            check_huge(job, share[:8])


def test_a_huge_subset_stays_small(serve, terabytes):
    proxy = serve(terabytes, memory="256MiB")
    parent = huge_job(proxy)
    fields = {"samples_of": parent.name, "subset": [[1000, BILLION]], "sampling": "stream"}
    job = KeylessJob(proxy.s3, BUCKET, **fields)
    assert job.reply["samples"] == BILLION - 1000
    ids = piece(job, 0, 8)["ids"]
    assert job.read(ids) == parent.read([at + 1000 for at in ids])
    assert proxy.resident_peak() < 1024 * MIB
