"""The released policies still run as they were built, and their sources still build."""

import hashlib
import shutil

import pytest
from policy_modules import BUILD_TIMEOUT, build, policy_of
from reader import Reader
from released import check_out
from samples import Job, lay_out, numbered

from harness import run_awning

SAMPLES = 300
SIZE = 10_000
SAMPLERS = ["shade", "carousel"]
EVICTORS = [*SAMPLERS, "lru", "lfu", "s3fifo"]


@pytest.fixture(scope="module")
def policies(tmp_path_factory):
    return check_out("policies", tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="module")
def bucket(origin):
    return lay_out(origin, numbered(SAMPLES), SIZE)


@pytest.fixture
def proxy(serve, origin, policies, name):
    """A proxy with room for a third of the bucket, and the released component in force."""
    component = (policies / f"built/{name}.wasm").read_bytes()
    proxy = serve(origin, memory="1MiB", partitions=1, policy="keep")
    proxy.admin("PUT", "/policy", component).ok()
    yield proxy
    policy = policy_of(proxy)
    assert (policy["state"], policy["sha256"]) == ("active", hashlib.sha256(component).hexdigest())
    assert proxy.metric("awning_policy_faults_total") == 0


@pytest.mark.parametrize("name", [*EVICTORS, "keep"])
def test_a_released_component_decides_what_is_evicted(proxy, bucket, name):
    with Reader(proxy) as reader:
        hits = [reader.read(bucket, key, SIZE) for key in numbered(SAMPLES) for _ in range(3)]
    assert sum(hits) > SAMPLES / 2
    assert (proxy.metric("awning_evictions_total") > 0) == (name in EVICTORS)


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_released_component_samples(proxy, bucket, name):
    job = Job(proxy.s3, bucket)
    for epoch in range(2):
        job.train(epoch, SIZE)
    plan = job.plan(2)
    assert (plan["policy"], len(plan["ids"])) == (name, SAMPLES)
    assert len(set(plan["ids"])) < SAMPLES


@pytest.mark.timeout(BUILD_TIMEOUT)
@pytest.mark.parametrize("name", [*SAMPLERS, "s3fifo"])
def test_a_policy_written_for_the_released_sdk_builds_with_todays(policies, tmp_path, name):
    crate = tmp_path / f"released-{name}"
    assert run_awning("policy", "new", crate).returncode == 0
    shutil.rmtree(crate / "src")
    # With new times, or cargo would take the result of an earlier build for this one's.
    shutil.copytree(policies / name / "src", crate / "src", copy_function=shutil.copy)
    checked = run_awning("policy", "check", build(crate))
    assert checked.stdout.startswith(f"{name} passes."), checked.stderr
