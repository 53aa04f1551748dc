"""`--state-dir`: what a trainer or an operator was told survives `kill -9`."""

import os
import random
import time

import pytest
from policy_modules import LRU, policy_of
from samples import Job, lay_out, numbered, shard, unique, write

from harness import REPOSITORY, Keys, wait_until
from harness.disk import file_size_limit, flip_bit, restart_cleanly
from harness.store import noise

N = 100
IDS = list(range(N))
# A custom section makes it differ from the built-in one, so only a stored copy can match.
UPLOADED = LRU + b"\x00\x05\x04mine"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def proxy(serve, root, folder):
    return serve(root, state_dir=folder, memory="1MiB")


@pytest.fixture
def bucket(root):
    """Twice what the cache holds."""
    return lay_out(root, numbered(N), 20_000)


def facts(proxy, job):
    return proxy.admin("GET", f"/jobs/{job.name}").ok().json()


def names(proxy):
    return sorted(job["job"] for job in proxy.status()["jobs"])


def log_of_the_job(folder):
    (log,) = (folder / "logs").glob("job-*")
    return log


def in_force(proxy):
    return {name: policy_of(proxy)[name] for name in ("name", "sha256", "params")}


def test_a_job_keeps_its_ids_and_settings_though_the_bucket_has_changed(proxy, root, bucket):
    job = Job(proxy.s3, bucket, sampling="carousel", params={"fetch": 0.5}, epochs=9, seed=4)
    proxy.admin("PUT", f"/jobs/{job.name}/params", {"fetch": 0.75}).ok()
    before, bodies = facts(proxy, job), job.read([0, 99])
    write(root, bucket, {"a-first-key": b"new"})
    proxy.restart()
    assert (facts(proxy, job), job.read([0, 99])) == (before, bodies)
    assert job.send(return_keys=True).ok().json()["keys"] == job.keys
    assert job.send(seed=5).error == (409, "JobConflict")
    assert proxy.metric("awning_origin_requests_total", op="ListObjectsV2") == 0


def test_a_tar_job_is_not_indexed_again_and_still_notices_a_new_shard(proxy, root):
    members = {f"{number}.bin": noise(700, number) for number in range(5)}
    bucket = write(root, unique("data"), {"0.tar": shard(members), "1.tar": shard(members)})
    job = Job(proxy.s3, bucket, format="tar")
    bodies = job.read([1, 4])
    write(root, bucket, {"1.tar": shard({"other.bin": bytes(9000)})})
    proxy.restart()
    assert (proxy.fetches(), job.read([1, 4])) == (0, bodies)
    assert job.post("/batch", ids=[6]).body[4:8] == (409).to_bytes(4, "little")


def test_a_job_that_shares_samples_outlives_the_one_that_indexed_them(proxy, bucket):
    first = Job(proxy.s3, bucket)
    proxy.post("/job", {"job": "second", "samples_of": first.name}).ok()
    proxy.admin("DELETE", f"/jobs/{first.name}").ok()
    proxy.restart()
    plan = proxy.post("/plan", {"job": "second", "epoch": 0, "fingerprint": first.fingerprint})
    assert (names(proxy), sorted(plan.ok().json()["ids"])) == (["second"], IDS)


def test_each_plan_is_durable_before_it_is_handed_out(proxy, bucket):
    job, rng, plans = Job(proxy.s3, bucket, sampling="carousel"), random.Random(0), {}
    for epoch in range(4):
        job.report(IDS, [rng.random() for _ in IDS])
        plans[epoch] = job.plan(epoch)
        proxy.restart()
    weights = [rng.uniform(0.5, 1.5) for _ in IDS]
    plans[4] = job.plan(4, ids=rng.choices(IDS, k=N), weights=weights)
    proxy.restart()
    assert [job.plan(epoch) for epoch in (2, 3, 4)] == [plans[epoch] for epoch in (2, 3, 4)]
    assert job.ids(4, rank=1, world=2, start=10) == plans[4]["ids"][11::2]
    assert {job.post("/plan", epoch=epoch).error for epoch in (0, 1)} == {(410, "PlanDropped")}


@pytest.mark.parametrize("ending", ["a plan", "a few seconds", "a clean stop"])
def test_scores_and_coverage_survive(proxy, folder, bucket, ending):
    job = Job(proxy.s3, bucket)
    job.plan(0)
    log = log_of_the_job(folder)
    unscored = log.stat().st_size
    job.report(IDS[:60], [number / 7 for number in IDS[:60]])
    if ending == "a plan":
        job.plan(1)
    before = facts(proxy, job)
    assert (before["scored"], before["hardest"][0]["id"]) == (60, 59)
    if ending == "a few seconds":
        wait_until(lambda: log.stat().st_size > unscored, "the scores to be saved")
        wait_until(lambda: time.time() - log.stat().st_mtime > 2.5, "quiet")
    elif ending == "a clean stop":
        assert proxy.stop() == 0
    proxy.restart()
    assert facts(proxy, job) == before


def test_a_long_run_does_not_grow_the_folder_for_ever(proxy, folder):
    keys = numbered(5000)
    job, ids = Job(proxy.s3, "data", keys=keys, sampling="uniform"), list(range(5000))
    for epoch in range(100):
        last = job.plan(epoch)
    # Each plan alone is 20 KB.
    assert log_of_the_job(folder).stat().st_size < 100 * 20_000 * 0.75
    proxy.restart()
    assert (job.plan(99), sorted(last["ids"])) == (last, ids)


def test_a_job_that_was_deleted_or_replaced_does_not_come_back(proxy, bucket):
    deleted, replaced = Job(proxy.s3, bucket), Job(proxy.s3, bucket)
    for job in (deleted, replaced):
        job.plan(0, ids=IDS)
        job.report(IDS, [1.0] * N)
    proxy.admin("DELETE", f"/jobs/{deleted.name}").ok()
    replaced.send(run="again", replace=True).ok()
    proxy.restart()
    assert (names(proxy), facts(proxy, replaced)["scored"]) == ([replaced.name], 0)
    assert replaced.ids(0) != IDS


def test_a_job_still_belongs_to_its_key_and_any_name_is_safe(serve, root, tmp_path, folder, bucket):
    entry = '[[keys]]\naccess_key = "{0}"\nsecret_key = "{0}-secret"\n'
    (config := tmp_path / "awning.toml").write_text(entry.format("mine") + entry.format("other"))
    proxy = serve(root, state_dir=folder, config=config)
    mine, other = (proxy.s3.using(Keys(name, f"{name}-secret")) for name in ("mine", "other"))
    job = Job(mine, bucket, job="../é/a job")
    proxy.restart()
    assert job.post("/plan", epoch=0).status == 200
    assert other.post("/plan", {"job": job.name, "epoch": 0}).error == (403, "AccessDenied")


def test_the_policy_and_the_way_back_survive(proxy):
    history = [in_force(proxy)]
    proxy.set_policy("carousel", fetch=0.5)
    history.append(in_force(proxy))
    proxy.admin("PUT", "/policy", UPLOADED).ok()
    history.append(in_force(proxy))
    while history:
        proxy.restart()
        assert in_force(proxy) == history.pop()
        assert proxy.admin("POST", "/policy/rollback").status == (200 if history else 409)


def test_a_job_pinned_to_an_uploaded_policy_keeps_it_after_a_swap(proxy, bucket):
    shade = (REPOSITORY / "policies/built/shade.wasm").read_bytes().replace(b"shade", b"shady")
    proxy.admin("PUT", "/policy", shade).ok()
    job = Job(proxy.s3, bucket, sampling="shady")
    proxy.set_policy("lru")
    proxy.restart()
    assert job.plan(0)["policy"] == "shady"


def test_the_stored_policy_beats_the_flag_until_the_flag_changes(serve, root, folder):
    proxy = serve(root, state_dir=folder, policy="lru")
    proxy.set_policy("lfu")
    proxy.restart()
    assert in_force(proxy)["name"] == "lfu"
    restart_cleanly(proxy, policy="s3fifo")
    assert in_force(proxy)["name"] == "s3fifo"


def test_a_torn_tail_loses_only_the_tail(proxy, folder, bucket):
    job = Job(proxy.s3, bucket)
    first = job.plan(0, ids=IDS[::-1])
    job.plan(1, ids=IDS)
    proxy.kill()
    log = log_of_the_job(folder)
    os.truncate(log, log.stat().st_size - 3)
    proxy.restart()
    later = job.plan(2, ids=IDS[50:] + IDS[:50])
    proxy.restart()
    assert (job.plan(0), job.plan(2)) == (first, later)


@pytest.mark.parametrize("victim", ["job", "policy"])
def test_a_damaged_log_is_set_aside_and_the_rest_is_kept(proxy, folder, bucket, victim):
    job = Job(proxy.s3, bucket)
    log = log_of_the_job(folder) if victim == "job" else folder / "logs/policy"
    other = Job(proxy.s3, bucket)
    proxy.set_policy("lru")
    proxy.kill()
    flip_bit(log, 30)
    damaged = log.read_bytes()
    proxy.restart()
    assert log.with_name(f"{log.name}.damaged").read_bytes() == damaged
    assert log.name in proxy.log
    kept = ([other.name], "lru") if victim == "job" else (sorted([job.name, other.name]), "shade")
    assert (names(proxy), in_force(proxy)["name"]) == kept


def test_nothing_is_promised_that_a_full_disk_cannot_keep(proxy, bucket):
    job, unavailable = Job(proxy.s3, bucket), (503, "StateUnavailable")
    first, policy = job.plan(0), in_force(proxy)
    with file_size_limit(proxy, 0):
        for _ in ("first try", "retry"):
            assert job.post("/plan", epoch=1, ids=IDS).error == unavailable
            assert job.send(job="second").error == unavailable
            assert proxy.admin("PUT", "/policy", {"params": {"repeats": 3}}).error == unavailable
        assert len(job.read(first["ids"][:3])) == 3
        assert in_force(proxy) == policy
    second = job.plan(1, ids=IDS)
    proxy.restart()
    assert (job.plan(0), job.plan(1), in_force(proxy)) == (first, second, policy)
