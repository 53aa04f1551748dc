"""`/plan`: dealing to ranks, freezing, pinned samplers and installed plans."""

import math
import random
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from samples import Job, lay_out, numbered

from harness import KIB, Proxy

N, SIZE = 1001, 8 * KIB
EVERY = list(range(N))
INVALID = (400, "InvalidRequest")


@pytest.fixture(scope="module")
def bucket(origin):
    return lay_out(origin, numbered(N), SIZE)


@pytest.fixture(scope="module")
def proxy(origin):
    """Its cache holds about a quarter of the samples."""
    with Proxy(origin, memory="2MiB") as proxy:
        yield proxy


def assert_valid(plan):
    assert len(plan["ids"]) == len(plan["weights"]) == N
    assert set(plan["ids"]) <= set(EVERY)
    assert all(math.isfinite(weight) and weight >= 0 for weight in plan["weights"])
    assert sum(plan["weights"]) / N == pytest.approx(1, abs=1e-3)
    assert plan["distinct"] == pytest.approx(len(set(plan["ids"])) / N, abs=1e-3)


def test_uniform_is_a_new_permutation_each_epoch_whatever_is_reported(proxy, bucket):
    job = Job(proxy.s3, bucket, sampling="uniform")
    first = job.train(0, SIZE)
    plan = job.plan(1)
    assert sorted(first) == sorted(plan["ids"]) == EVERY
    assert EVERY != first != plan["ids"]
    assert (plan["epoch"], plan["padding"], plan["policy"]) == (1, 0, "uniform")
    assert (set(plan["weights"]), plan["distinct"]) == ({1}, 1)


def test_a_seed_reproduces_uniform_epochs_in_any_order(proxy, bucket):
    one, same, other = (Job(proxy.s3, bucket, sampling="uniform", seed=s) for s in (5, 5, 6))
    forward = [one.ids(epoch) for epoch in (0, 1, 2)]
    assert [same.ids(epoch) for epoch in (2, 1, 0)] == forward[::-1]
    assert other.ids(0) not in forward


@pytest.mark.parametrize(
    ("world", "start"), [(4, 0), (7, 0), (3, 400), (8, 998), (2, N), (1500, 0)]
)
def test_ranks_take_turns_and_all_get_equally_many(proxy, bucket, world, start):
    job = Job(proxy.s3, bucket)
    weights = [0.5, 1.5] * (N // 2) + [1]
    whole = job.plan(0, ids=EVERY[::-1], weights=weights)["ids"]
    each = math.ceil((N - start) / world)
    for rank in {*range(min(world, 8)), world - 1}:
        plan, own = job.plan(0, rank=rank, world=world, start=start), whole[start + rank :: world]
        assert len(plan["ids"]) == len(plan["weights"]) == each
        assert plan["padding"] == each - len(own)
        assert plan["ids"][: len(own)] == own
        assert plan["weights"][: len(own)] == weights[start + rank :: world]
        assert set(plan["ids"]) <= set(EVERY)


def test_the_binary_reply_says_what_the_json_one_does(proxy, bucket):
    job = Job(proxy.s3, bucket, sampling="carousel")
    request = {"job": job.name, "epoch": 2, "rank": 3, "world": 4}
    plan = proxy.post("/plan", request).ok().json()
    reply = proxy.post("/plan", request, {"accept": "application/octet-stream"}).ok()
    count, *values = struct.unpack("<Q251I251f", reply.body)
    assert (count, values[:251]) == (251, plan["ids"])
    assert values[251:] == pytest.approx(plan["weights"])
    said = [reply.headers[f"x-awning-{name}"] for name in ("epoch", "padding", "policy")]
    assert said == ["2", "1", "carousel"]
    assert float(reply.headers["x-awning-distinct"]) == pytest.approx(plan["distinct"], abs=1e-3)


def test_return_keys_names_each_draw(proxy, bucket):
    job = Job(proxy.s3, bucket)
    plan = job.plan(0, rank=1, world=4, return_keys=True)
    assert plan["keys"] == [job.keys[at] for at in plan["ids"]]
    assert "keys" not in job.plan(0)


def test_ranks_that_ask_at_once_share_one_plan(proxy, bucket):
    job = Job(proxy.s3, bucket)
    job.train(0, SIZE)
    with ThreadPoolExecutor(7) as pool:
        shares = list(pool.map(lambda rank: job.ids(1, rank=rank, world=7), range(7)))
    assert shares == [job.ids(1)[rank::7] for rank in range(7)]


def test_a_plan_is_frozen_while_the_job_follows_swaps(serve, origin, bucket):
    proxy = serve(origin, memory="2MiB")
    job, pinned = Job(proxy.s3, bucket), Job(proxy.s3, bucket, sampling="shade")
    job.train(0, SIZE)
    plan = job.plan(1)
    assert plan["policy"] == "shade"
    job.report(EVERY, EVERY[::-1])
    proxy.set_policy("carousel")
    assert job.plan(1) == plan
    assert job.plan(2)["policy"] == "carousel"
    assert pinned.plan(0)["policy"] == "shade"
    proxy.set_policy("lru")
    assert sorted(job.ids(3)) == EVERY


def test_the_three_newest_plans_are_kept(proxy, bucket):
    job = Job(proxy.s3, bucket)
    plans = [job.plan(epoch) for epoch in range(5)]
    assert [job.plan(epoch) for epoch in (2, 3, 4)] == plans[2:]
    for epoch in (0, 1):
        assert job.post("/plan", epoch=epoch).error == (410, "PlanDropped")


def test_an_early_epoch_may_be_asked_for_after_later_ones(proxy, bucket):
    job = Job(proxy.s3, bucket)
    for epoch in (7, 8, 9):
        job.plan(epoch)
    plan = job.plan(2)
    assert_valid(plan)
    assert job.plan(2) == plan


def test_an_installed_plan_is_frozen_like_any_other(proxy, bucket):
    job, order = Job(proxy.s3, bucket), random.Random(0).choices(EVERY, k=N)
    plan = job.plan(3, ids=order)
    assert_valid(plan)
    assert (plan["ids"], set(plan["weights"])) == (order, {1})
    assert job.plan(3) == job.plan(3, ids=order) == plan
    assert job.post("/plan", epoch=3, ids=EVERY).error == (409, "PlanConflict")
    assert job.plan(3) == plan


def test_a_plan_with_weights_can_be_installed_again_here_and_elsewhere(serve, origin, bucket):
    # Other tests' jobs could leave this one too small a share of the cache for any repeats.
    proxy = serve(origin, memory="2MiB")
    job = Job(proxy.s3, bucket, sampling="carousel", params={"fetch": 0.6})
    for epoch in range(2):
        job.train(epoch, SIZE)
    plan = job.plan(2)
    assert len(set(plan["weights"])) > 1
    for target in (job, Job(proxy.s3, bucket)):
        again = target.plan(2, ids=plan["ids"], weights=plan["weights"], start=100)
        assert (again["ids"], again["weights"]) == (plan["ids"][100:], plan["weights"][100:])


@pytest.mark.parametrize(
    "fields",
    [
        {"epoch": None},
        {"epoch": -1},
        {"epoch": 1.5},
        {"epoch": 1 << 70},
        {"rank": 1},
        {"rank": 4, "world": 4},
        {"world": 0},
        {"start": N + 1},
        {"ids": []},
        {"ids": [*EVERY[:-1], N]},
        {"ids": [0] * N, "rank": 2, "world": 2},
        {"ids": EVERY, "weights": [1]},
        {"ids": EVERY, "weights": [-1] * N},
        {"ids": EVERY, "weights": [math.nan] * N},
        {"ids": EVERY, "weights": [1e300] * N},
        {"weights": [1] * N},
    ],
    ids=lambda fields: f"{str(fields)[:18]}{str(fields)[18:][-18:]}",
)
def test_a_bad_request_is_400_and_freezes_nothing(proxy, bucket, fields):
    job = Job(proxy.s3, bucket, keys=numbered(N), sampling="uniform")
    assert job.post("/plan", **{"epoch": 0} | fields).error == INVALID
    assert job.ids(0, ids=EVERY[::-1]) == EVERY[::-1]


ODD_LOSSES = {
    "not-finite": lambda at: [math.nan, math.inf, -math.inf, None][at % 4],
    "zero": lambda at: 0,
    "negative": lambda at: -at - 0.02,
    "extreme": lambda at: [3e38, -3e38, 1e-45, 1e300][at % 4],
}


@pytest.mark.parametrize("sampling", ["shade", "carousel"])
@pytest.mark.parametrize("kind", ODD_LOSSES)
@pytest.mark.parametrize("batch", [1, N])
def test_odd_losses_leave_plans_valid(proxy, bucket, sampling, kind, batch):
    job = Job(proxy.s3, bucket, sampling=sampling)
    for epoch in range(6):
        plan = job.plan(epoch)
        assert_valid(plan)
        assert plan["policy"] == sampling
        parts = (plan["ids"][at : at + batch] for at in range(0, N, batch))
        batches = [{"ids": ids, "losses": list(map(ODD_LOSSES[kind], ids))} for ids in parts]
        job.post("/importance", batches=batches).ok()
    assert proxy.metric("awning_policy_faults_total") == 0


@pytest.mark.parametrize("sampling", ["policy", "uniform", "carousel"])
def test_a_job_of_one_sample_has_plans(proxy, bucket, sampling):
    job = Job(proxy.s3, bucket, keys=numbered(1), sampling=sampling)
    assert [job.train(epoch, SIZE) for epoch in range(3)] == [[0]] * 3


def test_a_job_has_its_own_parameters(serve, origin, bucket):
    proxy = serve(origin, memory="4MiB")
    few, many = (
        Job(proxy.s3, bucket, sampling="carousel", params={"fetch": f}) for f in (0.5, 0.8)
    )
    assert few.plan(0)["distinct"] == pytest.approx(0.5, abs=0.02)
    few.post("/close").ok()  # Half of the cache would be too little for any repeats.
    assert many.plan(0)["distinct"] == pytest.approx(0.8, abs=0.02)


def test_carousel_covers_the_data_by_the_last_epoch(proxy, bucket):
    job = Job(proxy.s3, bucket, sampling="carousel", epochs=2)
    assert {*job.train(0, SIZE), *job.train(1, SIZE)} == set(EVERY)
    assert proxy.metric("awning_job_coverage_ratio", job=job.name) == 1


@pytest.mark.parametrize("sampling", ["shade", "carousel"])
def test_data_that_fits_in_the_cache_is_not_thinned_by_repeats(serve, origin, bucket, sampling):
    job = Job(serve(origin).s3, bucket, sampling=sampling)
    job.train(0, SIZE)
    assert job.plan(1)["distinct"] > 0.6  # What drawing with replacement gives.
