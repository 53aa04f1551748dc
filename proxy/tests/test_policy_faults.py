"""A bad policy is refused with the reason or, if it turns bad in service, rolled back."""

from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import pytest
from policy_modules import (
    BUILD_TIMEOUT,
    EVICTION_FAULTS,
    LATE_MEMORY,
    LATE_SAMPLES,
    LRU,
    NOT_POLICIES,
    SAMPLING_FAULTS,
    policy_of,
    reason,
    rogue,
    upload_rogue,
)
from reader import Reader
from samples import Job, chunks, lay_out, numbered

from harness import MIB, Client, Proxy, run_awning, wait_until

pytestmark = pytest.mark.timeout(BUILD_TIMEOUT)

FAULTS = EVICTION_FAULTS | SAMPLING_FAULTS
SIZE = 20_000
# Twice what the cache holds.
KEYS = numbered(100)


@pytest.fixture(scope="module")
def bucket(origin):
    return lay_out(origin, KEYS, SIZE)


@pytest.fixture(scope="module")
def samples(origin):
    return lay_out(origin, numbered(LATE_SAMPLES), 4000)


@pytest.fixture(scope="module")
def unmoved(origin):
    """A proxy whose policy no test may manage to change."""
    with Proxy(origin, policy="lfu") as proxy:
        yield proxy


def assert_unmoved(proxy, bucket):
    policy = policy_of(proxy)
    assert (policy["name"], policy["state"], policy["generation"]) == ("lfu", "active", 1)
    assert proxy.metric("awning_policy_faults_total") == 0
    with Reader(proxy) as reader:
        reader.read(bucket, KEYS[0], SIZE)
        assert reader.read(bucket, KEYS[0], SIZE)


def read_everything(proxy, bucket, readers=3):
    def read(seed):
        with Reader(proxy, seed) as reader:
            reader.epoch(bucket, KEYS, SIZE)
        assert proxy.metric("awning_cache_bytes") <= MIB

    with ThreadPoolExecutor(readers) as pool:
        list(pool.map(read, range(readers)))


def assert_fell_back(proxy, name, fault):
    wait_until(lambda: proxy.metric("awning_policy_faults_total"), "the fault to be counted")
    policy, metrics = policy_of(proxy), proxy.metrics()
    assert (policy["name"], policy["state"]) == (name, "fallback")
    assert policy["fault"].startswith("rogue failed: ")
    assert fault.reason in policy["fault"]
    assert fault.reason in proxy.log
    assert metrics.total("awning_policy_faults_total") == 1
    assert metrics.total("awning_policy_faults_total", kind=fault.kind) == 1
    assert [labels["name"] for labels, _ in metrics.samples["awning_policy_info"]] == [name]


def scored_job(proxy, samples):
    """Every minibatch spans the ids, and says that higher ones are harder."""
    job = Job(proxy.s3, samples, prefix="train/")
    for ids in chunks(sorted(range(LATE_SAMPLES), key=lambda at: at % 7), LATE_SAMPLES // 7):
        job.report(ids, [at / LATE_SAMPLES for at in ids])
    return job


def assert_scores_steer(proxy, job):
    assert proxy.status()["jobs"][0]["scored"] == LATE_SAMPLES
    plans = [job.plan(epoch) for epoch in range(10, 14)]
    assert {plan["policy"] for plan in plans} == {"shade"}
    # Scores move the mean id by about 4% of the ids. Its standard error is 0.5%.
    assert mean(at for plan in plans for at in plan["ids"]) > 0.52 * LATE_SAMPLES


@pytest.mark.parametrize("name", NOT_POLICIES)
def test_a_file_that_is_no_policy_is_refused_with_the_reason(unmoved, bucket, tmp_path, name):
    module, why = NOT_POLICIES[name]
    assert why in reason(unmoved.admin("PUT", "/policy", module))
    assert why in reason(unmoved.admin("PUT", "/policy/shadow", module))
    assert_unmoved(unmoved, bucket)
    (tmp_path / "bad.wasm").write_bytes(module)
    run = run_awning("policy", "check", tmp_path / "bad.wasm")
    assert (run.returncode, run.stdout) == (1, "")
    assert why in run.stderr
    assert len(run.stderr.splitlines()) == 1


def test_a_module_over_the_limit_is_refused_unread(unmoved, bucket):
    headers = {"content-type": "application/wasm", "content-length": str(64 * MIB + 1)}
    response = Client(unmoved.admin_url).request("PUT", "/policy", headers)
    assert response.error == (413, "TooLarge")
    assert_unmoved(unmoved, bucket)


def test_a_component_of_a_later_minor_version_loads(serve, origin):
    proxy = serve(origin, policy="keep")
    module = rogue().read_bytes().replace(b"@1.0.0", b"@1.3.0")
    assert proxy.admin("PUT", "/policy", module).ok().json()["name"] == "rogue"


@pytest.mark.parametrize("name", FAULTS)
def test_a_policy_that_fails_its_check_is_refused_with_the_reason(unmoved, bucket, name):
    assert FAULTS[name].reason in reason(upload_rogue(unmoved, FAULTS[name].number))
    assert_unmoved(unmoved, bucket)


@pytest.mark.parametrize("name", EVICTION_FAULTS)
def test_eviction_that_turns_bad_is_rolled_back_and_no_read_fails(
    serve, origin, bucket, samples, name
):
    fault, proxy = EVICTION_FAULTS[name], serve(origin, memory=LATE_MEMORY)
    job = scored_job(proxy, samples)
    assert upload_rogue(proxy, fault.number, late=True).ok().json()["state"] == "active"
    read_everything(proxy, bucket)
    assert_fell_back(proxy, "shade", fault)
    assert proxy.metric("awning_cache_bytes") > 0.95 * MIB
    assert_scores_steer(proxy, job)


@pytest.mark.parametrize("name", SAMPLING_FAULTS)
def test_a_sampler_that_turns_bad_is_rolled_back_and_the_job_goes_on(serve, origin, samples, name):
    fault, proxy = SAMPLING_FAULTS[name], serve(origin, memory=LATE_MEMORY)
    job = scored_job(proxy, samples)
    upload_rogue(proxy, fault.number, late=True).ok()
    if name == "score out of range":
        assert job.report([0, 1], [0.0, 0.1])["accepted"] == 2
    else:
        plan = job.plan(1)
        assert (plan["policy"], sorted(plan["ids"])) == ("uniform", list(range(LATE_SAMPLES)))
        assert set(plan["weights"]) == {1}
    assert_fell_back(proxy, "shade", fault)
    assert_scores_steer(proxy, job)


def test_the_earlier_policy_evicts_again_and_the_failed_one_is_forgotten(serve, origin, bucket):
    fault, proxy = EVICTION_FAULTS["panic"], serve(origin, memory=LATE_MEMORY, policy="keep")
    proxy.set_policy("s3fifo", promote=1)
    upload_rogue(proxy, fault.number, late=True).ok()
    read_everything(proxy, bucket)
    assert_fell_back(proxy, "s3fifo", fault)
    assert policy_of(proxy)["params"]["promote"] == 1
    evictions = proxy.metric("awning_evictions_total")
    read_everything(proxy, bucket, readers=1)
    assert proxy.metric("awning_evictions_total") > evictions
    policy = proxy.admin("POST", "/policy/rollback").ok().json()
    assert (policy["name"], policy["state"], "fault" in policy) == ("keep", "active", False)


def test_a_fault_in_several_partitions_goes_back_one_policy(serve, origin):
    bucket = lay_out(origin, numbered(300), SIZE)
    proxy = serve(origin, memory="2MiB", partitions=2, policy="keep")
    proxy.set_policy("lru")
    upload_rogue(proxy, EVICTION_FAULTS["endless loop"].number, late=True).ok()
    proxy.admin("POST", "/warm", {"bucket": bucket}).ok()
    wait_until(lambda: proxy.metric("awning_policy_faults_total"), "the fault to be counted")
    with Reader(proxy) as reader:
        reader.epoch(bucket, numbered(300), SIZE)
    assert (policy_of(proxy)["name"], policy_of(proxy)["generation"]) == ("lru", 4)
    assert [partition["evictions"] > 0 for partition in proxy.status()["partitions"]] == [True] * 2


def test_with_no_earlier_policy_the_native_one_takes_over(serve, origin, bucket, samples):
    fault = EVICTION_FAULTS["absent victim"]
    params = [f"fault={fault.number}", "late=true"]
    proxy = serve(origin, memory=LATE_MEMORY, policy=rogue(), policy_param=params)
    read_everything(proxy, bucket)
    assert_fell_back(proxy, "native", fault)
    with Reader(proxy) as reader:
        assert reader.epoch(bucket, KEYS, SIZE) == proxy.metric("awning_cache_objects") > 45
    assert proxy.metric("awning_evictions_total") == 0
    plan = scored_job(proxy, samples).plan(1)
    assert (plan["policy"], sorted(plan["ids"])) == ("uniform", list(range(LATE_SAMPLES)))
    assert fault.reason in proxy.cli("status").stdout
    assert proxy.admin("POST", "/policy/rollback").error == (409, "NoEarlierPolicy")
    assert proxy.admin("PUT", "/policy", LRU).ok().json()["state"] == "active"


def test_a_pinned_sampler_that_fails_leaves_the_policy_in_force(serve, origin, samples):
    proxy = serve(origin)
    upload_rogue(proxy, SAMPLING_FAULTS["short plan"].number, late=True).ok()
    job = Job(proxy.s3, samples, prefix="train/", sampling="rogue")
    proxy.set_policy("lru")
    for epoch in range(2):
        assert sorted(job.ids(epoch)) == list(range(LATE_SAMPLES))
    assert wait_until(lambda: proxy.metric("awning_policy_faults_total", kind="answer")) == 1
    assert (policy_of(proxy)["name"], policy_of(proxy)["state"]) == ("lru", "active")
    assert proxy.status()["jobs"][0]["policy"] == "uniform"


def test_serve_does_not_start_with_a_policy_that_fails_its_check(origin):
    ports = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    policy = ["--policy", rogue(), "--policy-param", "fault=1"]
    run = run_awning("serve", "--origin", origin, "--memory", "4MiB", *ports, *policy)
    assert (run.returncode, run.stdout) == (1, "")
    assert "rogue panics on purpose" in run.stderr.splitlines()[-1]


def test_a_log_line_reaches_the_log_as_one_line_with_the_policy(serve, origin):
    proxy = serve(origin)
    upload_rogue(proxy).ok()
    for log in (proxy.log, run_awning("policy", "check", rogue()).stderr):
        assert 'INFO rogue is here and this is no second line policy="rogue"\n' in log


def test_a_log_flood_does_not_flood_the_log():
    run = run_awning("policy", "check", rogue(), "--param", "fault=5")
    assert run.returncode == 1
    assert "dropping its log lines" in run.stderr
    assert 0 < run.stderr.count("INFO flood") < 1000


def test_a_panic_shows_its_message_and_place(unmoved):
    local = run_awning("policy", "check", rogue(), "--param", "fault=1")
    for run in (local, unmoved.cli("policy", "set", rogue(), "--param", "fault=12")):
        assert run.returncode == 1
        assert "rogue panics on purpose" in run.stderr.splitlines()[-1]
        assert "src/lib.rs:" in run.stderr.splitlines()[-1]


def test_a_sampler_that_fails_on_one_job_stays_while_another_relies_on_it(serve, origin, samples):
    fault, proxy = next(iter(SAMPLING_FAULTS.values())), serve(origin, memory=LATE_MEMORY)
    small = Job(proxy.s3, samples, keys=numbered(10))
    large = scored_job(proxy, samples)
    upload_rogue(proxy, fault.number, late=True).ok()
    assert large.plan(1)["policy"] == "uniform"
    wait_until(lambda: proxy.metric("awning_policy_faults_total") == 1, "the fault")
    assert (policy_of(proxy)["name"], small.plan(0)["policy"]) == ("rogue", "rogue")
