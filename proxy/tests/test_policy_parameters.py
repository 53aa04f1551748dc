"""Parameters are checked, and change at run time for the whole proxy or for one job."""

import json

import pytest
from policy_modules import policy_of, reason
from samples import Job, lay_out, numbered

from harness import REPOSITORY, Proxy, run_awning

VALID = "small (a number from 0.01 to 0.9), promote (a whole number from 1 to 3)"
S3FIFO = REPOSITORY / "policies/built/s3fifo.wasm"
KEYS = numbered(1000)
SIZE = 1000


@pytest.fixture(scope="module")
def unmoved(tmp_path_factory):
    with Proxy(tmp_path_factory.mktemp("origin"), policy="s3fifo") as proxy:
        yield proxy


def job_status(proxy, job):
    return next(status for status in proxy.status()["jobs"] if status["job"] == job.name)


@pytest.mark.parametrize(
    "params",
    [
        {"smal": 0.2},
        {"small": "a fifth"},
        {"small": "0,2"},
        {"small": 0.95},
        {"small": "NaN"},
        {"small": float("nan")},
        {"small": None},
        {"small": [0.2]},
        {"promote": 1.5},
        {"promote": True},
        {"promote": 0},
        {"promote": 1, "small": ""},
    ],
    ids=json.dumps,
)
def test_a_wrong_parameter_is_refused_with_the_valid_ones(unmoved, params):
    for body in ({"name": "s3fifo", "params": params}, {"params": params}):
        why = reason(unmoved.admin("PUT", "/policy", body))
        assert why.endswith(VALID)
        assert list(params)[-1] in why.removesuffix(VALID)
    policy = policy_of(unmoved)
    assert (policy["params"], policy["generation"]) == ({"small": 0.1, "promote": 2}, 1)


@pytest.mark.parametrize("param", ["smal=0.2", "promote=often"])
def test_every_command_lists_the_valid_parameters(unmoved, root, param):
    ports = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    local = [
        run_awning("policy", "check", "s3fifo", "--param", param),
        run_awning("simulate", "--policy", "s3fifo", "--param", param),
        run_awning("serve", "--origin", root, *ports, "--policy=s3fifo", "--policy-param", param),
    ]
    remote = [
        unmoved.cli("policy", "set", "--param", param),
        unmoved.cli("policy", "set", S3FIFO, "--param", param),
        unmoved.cli("policy", "shadow", "s3fifo", "--param", param),
    ]
    assert [run.returncode for run in local] == [2] * 3
    for run in local + remote:
        assert run.returncode != 0
        assert VALID in run.stderr


def test_a_policy_without_parameters_says_so(unmoved):
    response = unmoved.admin("PUT", "/policy", {"name": "lru", "params": {"repeats": 2}})
    assert reason(response) == 'lru has no parameter "repeats"; it takes none'


def test_a_change_keeps_the_other_values_and_can_be_rolled_back(serve, root):
    proxy = serve(root, policy="s3fifo", policy_param=["small=0.3"])
    assert proxy.cli("policy", "set", "--param", "promote=1").returncode == 0
    assert policy_of(proxy)["params"] == {"small": 0.3, "promote": 1}
    assert proxy.cli("policy", "set", S3FIFO, "--param", "small=2e-1").returncode == 0
    assert policy_of(proxy)["params"] == {"small": 0.2, "promote": 2}
    for params in ({"small": 0.3, "promote": 1}, {"small": 0.3, "promote": 2}):
        assert proxy.admin("POST", "/policy/rollback").ok().json()["params"] == params


def test_a_jobs_own_value_beats_the_global_one_and_both_change_the_plans(serve, root):
    bucket = lay_out(root, KEYS, SIZE)
    proxy = serve(root, memory="200KiB", policy="carousel")
    follower, own = (Job(proxy.s3, bucket, prefix="train/", params=it) for it in ({}, {"fetch": 1}))
    for job in (follower, own):
        # With minibatches this small, the cache's size does not limit the repeats.
        job.report([0, 1], [1.0, 1.0])

    def distinct(epoch):
        return [job.plan(epoch)["distinct"] for job in (follower, own)]

    assert distinct(1) == pytest.approx([0.25, 1], abs=0.03)
    proxy.admin("PUT", "/policy", {"params": {"fetch": 0.5}}).ok()
    assert distinct(1) == pytest.approx([0.25, 1], abs=0.03)
    assert distinct(3) == pytest.approx([0.5, 1], abs=0.03)
    run = proxy.cli("policy", "set", "--job", own.name, "--param", "fetch=0.75")
    assert "fetch=0.75" in run.stdout
    assert distinct(5) == pytest.approx([0.5, 0.75], abs=0.03)
    assert policy_of(proxy)["params"]["fetch"] == 0.5


def test_a_jobs_wrong_parameter_is_refused_and_changes_nothing(serve, root):
    proxy = serve(root)
    job = Job(proxy.s3, lay_out(root, KEYS[:5]), prefix="train/", params={"repeats": 3})
    for params in ({"repeats": 4, "repeat": 4}, {"repeats": 17}):
        changed = proxy.admin("PUT", f"/jobs/{job.name}/params", params)
        for response in (changed, job.send(job="another", params=params)):
            assert response.status == 400
            assert "repeats (a whole number from 1 to 16)" in response.json()["error"]["message"]
    assert [status["params"] for status in proxy.status()["jobs"]] == [{"repeats": 3}]
    assert proxy.admin("PUT", "/jobs/absent/params", {}).error == (404, "UnknownJob")


def test_a_swap_ignores_a_jobs_parameters_until_they_apply_again(serve, root):
    proxy = serve(root)
    job = Job(proxy.s3, lay_out(root, KEYS[:50]), prefix="train/", params={"repeats": 3})
    for epoch, policy in enumerate(["carousel", "lru"]):
        proxy.set_policy(policy)
        assert len(job.ids(epoch)) == 50
        assert job_status(proxy, job)["ignored_params"] == ["repeats"]
        assert "ignored: repeats" in proxy.cli("status").stdout
    proxy.set_policy("shade", repeats=5)
    status = job_status(proxy, job)
    assert (status["params"], status["ignored_params"]) == ({"repeats": 3}, [])
