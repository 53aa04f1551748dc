"""`/importance`: what is accepted, and which plans it then steers."""

import math
import random
import statistics

import pytest
from samples import Job, chunks, lay_out, numbered

from harness import KIB, Proxy

N, SIZE = 4000, 2 * KIB
EVERY = list(range(N))
INVALID = (400, "InvalidRequest")


@pytest.fixture(scope="module")
def bucket(origin):
    return lay_out(origin, numbered(N), SIZE)


@pytest.fixture(scope="module")
def proxy(origin):
    with Proxy(origin, memory="1MiB") as proxy:
        yield proxy


def lean(ids):
    """The mean id, from 0 to 1. Chance moves it by about 0.01, and SHADE's scores by 0.03."""
    return statistics.fmean(ids) / N


def minibatches(loss_of):
    """Minibatches that each span the ids."""
    parts = (EVERY[first::16] for first in range(16))
    return [{"ids": ids, "losses": list(map(loss_of, ids))} for ids in parts]


def later_draws(job):
    return [at for epoch in range(1, 9) for at in job.ids(epoch)]


@pytest.fixture
def cold(serve, origin):
    """A proxy whose cache stays empty, so that only scores shape the plans."""
    return serve(origin, memory="1MiB")


@pytest.fixture
def absent(origin):
    return {"bucket": lay_out(origin, []), "keys": numbered(N)}


def test_losses_that_are_not_finite_are_ignored_and_counted(proxy, bucket):
    job = Job(proxy.s3, bucket)
    before = proxy.metrics()
    losses = [2.31, math.nan, math.inf, -math.inf, None, 0, -1]
    assert job.report(EVERY[:7], losses) == {"accepted": 3, "ignored": 4}
    after, name = proxy.metrics(), "awning_importance_samples_total"
    for outcome, count in (("accepted", 3), ("ignored", 4)):
        assert after.total(name, outcome=outcome) - before.total(name, outcome=outcome) == count


def test_a_key_that_reads_like_a_bare_nan_is_left_alone(proxy, origin):
    keys = ["NaN", 'a "NaN, Infinity" b', "-Infinity"]
    job = Job(proxy.s3, lay_out(origin, keys))
    reply = job.post("/importance", keys=keys, losses=[1, 2, math.nan])
    assert reply.ok().json() == {"accepted": 2, "ignored": 1}


def test_an_empty_minibatch_and_a_repeated_id_are_accepted(proxy, bucket):
    job = Job(proxy.s3, bucket)
    assert job.report([], []) == {"accepted": 0, "ignored": 0}
    assert job.report([5, 5], [1, 2]) == {"accepted": 2, "ignored": 0}


def test_keys_need_no_job(proxy, bucket):
    reply = proxy.post("/importance", {"bucket": bucket, "keys": numbered(2), "losses": [1, None]})
    assert reply.ok().json() == {"accepted": 1, "ignored": 1}


@pytest.mark.parametrize(
    "fields",
    [
        {"ids": [0, 1], "losses": [1]},
        {"ids": [0], "losses": [1, 2]},
        {"ids": [0, N], "losses": [1, 2]},
        {"ids": [-1], "losses": [1]},
        {"ids": [0], "losses": 1},
        {"ids": [0], "losses": ["high"]},
        {"ids": [0]},
        {"losses": [1]},
        {"keys": ["train/000000", "elsewhere"], "losses": [1, 2]},
        {"ids": [0], "keys": ["train/000000"], "losses": [1]},
        {"batches": [{"ids": [0], "losses": [1]}, {"ids": [N], "losses": [1]}]},
        {"batches": [{"ids": [0], "losses": [1], "colour": 1}]},
        {"batches": [{"ids": [0], "losses": [1]}], "ids": [1], "losses": [1]},
    ],
    ids=str,
)
def test_a_bad_report_is_400_and_none_of_it_counts(proxy, bucket, fields):
    job = Job(proxy.s3, bucket, keys=numbered(N))
    before = proxy.metric("awning_importance_samples_total", outcome="accepted")
    assert job.post("/importance", **fields).error == INVALID
    assert proxy.metric("awning_importance_samples_total", outcome="accepted") == before


def test_ids_need_a_job(proxy, bucket):
    assert proxy.post("/importance", {"bucket": bucket, "ids": [0], "losses": [1]}).error == INVALID


def test_jobs_on_one_dataset_each_lean_to_their_own_hard_samples(cold, absent):
    rising, falling, silent = (Job(cold.s3, **absent) for _ in range(3))
    reply = rising.post("/importance", batches=minibatches(lambda at: at))
    assert reply.ok().json() == {"accepted": N, "ignored": 0}
    for batch in minibatches(lambda at: -at):
        keys = [falling.keys[at] for at in batch["ids"]]
        falling.post("/importance", keys=keys, losses=batch["losses"]).ok()
    assert lean(later_draws(rising)) > 0.52
    assert lean(later_draws(falling)) < 0.48
    assert lean(later_draws(silent)) == pytest.approx(0.5, abs=0.01)


def test_each_minibatch_is_ranked_on_its_own(cold, absent):
    job = Job(cold.s3, **absent)
    batches = [{"ids": ids, "losses": ids} for ids in chunks(EVERY, 100)]
    job.post("/importance", batches=batches).ok()
    draws = later_draws(job)
    assert lean(draws) == pytest.approx(0.5, abs=0.01)
    assert statistics.fmean(at % 100 for at in draws) > 52


def test_a_second_run_inherits_no_scores(cold, absent):
    job = Job(cold.s3, **absent, run="first")
    job.post("/importance", batches=minibatches(lambda at: at)).ok()
    job.send(run="second").ok()
    assert lean(later_draws(job)) == pytest.approx(0.5, abs=0.01)


def test_reports_without_a_job_keep_hard_samples_cached(cold, bucket):
    keys = numbered(2000)
    hard = keys[-200:]
    for epoch in range(6):
        for batch in map(sorted, chunks(random.Random(epoch).sample(keys, len(keys)), 50)):
            cold.post("/batch", {"bucket": bucket, "keys": batch}).ok()
            report = {"bucket": bucket, "keys": batch, "losses": list(range(len(batch)))}
            cold.post("/importance", report).ok()
    before = cold.fetches()
    cold.post("/batch", {"bucket": bucket, "keys": hard}).ok()
    assert cold.fetches() - before < 40  # The cache holds a fifth, so chance would fetch 160.
