"""The released Python package trains against today's proxy, and today's loads its checkpoints."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from released import check_out
from samples import body_of, chunks, numbered, shard, write

from harness import REPOSITORY, Keys, Proxy, clean_env

SAMPLES = 400
SIZE = 8192
KEYS = Keys("client-access", "client-secret-key")
each_run = pytest.mark.parametrize("job", ["objects", "tar", "sampler"])


def train(package, origin, action, checkpoints):
    """Runs the script against a new proxy, which knows no job and has room for some samples."""
    with Proxy(origin, keys=KEYS, memory="1MiB") as proxy:
        env = {
            "PYTHONPATH": str(package),
            "AWNING_ENDPOINT": proxy.url,
            "AWNING_ACCESS_KEY": KEYS.access,
            "AWNING_SECRET_KEY": KEYS.secret,
            "OMP_NUM_THREADS": "1",
        }
        command = [sys.executable, Path(__file__).with_name("release_trainer.py")]
        run = subprocess.run(
            [*command, action, checkpoints],
            env=clean_env(env),
            capture_output=True,
            text=True,
            check=False,
        )
        assert run.returncode == 0, run.stderr + proxy.log
        results = json.loads(run.stdout.splitlines()[-1])
        assert Path(results.pop("package")) == package / "awning/__init__.py"
        for job, result in results.items():
            result["status"] = proxy.admin("GET", f"/jobs/{job}").ok().json()
            result["third plan"] = proxy.post("/plan", {"job": job, "epoch": 2}).ok().json()
        return results


def ids_of(draws):
    return [number for number, _ in draws]


@pytest.fixture(scope="module")
def released_package(tmp_path_factory):
    return check_out("sdk/python/src", tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoints")


@pytest.fixture(scope="module")
def started(released_package, origin, checkpoints):
    keys = numbered(SAMPLES)
    write(origin, "data", {key: body_of(key, SIZE) for key in keys})
    for number, some in enumerate(chunks(keys, 100)):
        members = {f"{key}.bin": body_of(key, SIZE) for key in some}
        write(origin, "data", {f"shards/{number}.tar": shard(members)})
    return train(released_package, origin, "start", checkpoints)


@pytest.fixture(scope="module", params=["the released package", "today's package"])
def resumed(request, released_package, origin, checkpoints, started):
    is_released = request.param == "the released package"
    package = released_package if is_released else REPOSITORY / "sdk/python/src"
    return train(package, origin, "resume", checkpoints)


@each_run
def test_the_released_package_follows_the_plans_and_reports_its_losses(started, job):
    epochs, plan = started[job]["epochs"], started[job]["third plan"]
    assert [len(draws) for draws in epochs] == [SAMPLES] * 3
    assert (plan["policy"], ids_of(epochs[2])) == ("carousel", plan["ids"])
    assert [weight for _, weight in epochs[2]] == pytest.approx(plan["weights"], rel=1e-4)
    # A plan by group draws evenly, and so has no weights.
    assert (len(set(plan["weights"])) > 1) == (job != "tar")
    drawn = {number for draws in epochs for number in ids_of(draws)}
    assert started[job]["status"]["scored"] == len(drawn)


@each_run
def test_a_released_checkpoint_resumes_with_exactly_the_draws_left(started, resumed, job):
    assert 0 < len(started[job]["left"]) < SAMPLES
    assert (resumed[job]["epoch"], resumed[job]["left"]) == (2, started[job]["left"])
    assert resumed[job]["third plan"]["ids"] == started[job]["third plan"]["ids"]
    assert len(resumed[job]["next"]) == SAMPLES
