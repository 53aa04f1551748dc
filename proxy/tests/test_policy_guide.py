"""The manual's commands and policies work as they are written."""

import os
import re
import shutil
import subprocess
from statistics import mean

import pytest
from policy_modules import BUILD_TIMEOUT, CARGO_ENV, build, policy_of
from reader import Reader
from samples import Job, lay_out, numbered

from harness import BINARY, REPOSITORY, clean_env, run_awning

pytestmark = pytest.mark.timeout(BUILD_TIMEOUT)


def blocks(page, heading, language):
    text = (REPOSITORY / "proxy/docs" / page).read_text()
    section = text.split(f"# {heading}\n")[1].split("\n## ")[0]
    found = re.findall(rf"^```{language}\n(.*?)^```", section, re.DOTALL | re.MULTILINE)
    assert found
    return found


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "work"
    path.mkdir()
    assert REPOSITORY not in path.parents
    return path


@pytest.fixture
def shell(tmp_path, folder):
    """Runs commands in an empty folder, with a copy of the binary as the installed `awning`."""
    (tmp_path / "bin").mkdir()
    shutil.copy(BINARY, tmp_path / "bin/awning")

    def run(commands, proxy=None):
        env = CARGO_ENV | {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        env |= {"AWNING_ADMIN": proxy.admin_url} if proxy else {}
        command = ["bash", "-euc", "".join(commands)]
        done = subprocess.run(
            command, cwd=folder, env=clean_env(env), capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_guide_puts_a_new_policy_in_force(serve, root, shell):
    keys = numbered(30)
    bucket, proxy = lay_out(root, keys, 10_000), serve(root, memory="100KiB")
    output = shell(blocks("policies.md", "From `new` to `set`", "sh"), proxy)
    for line in ("1 passed", "my-policy passes", "Shadow: my-policy", "(largest=500000), active"):
        assert line in output
    policy = policy_of(proxy)
    assert (policy["name"], policy["params"]) == ("my-policy", {"largest": 250_000})
    with Reader(proxy) as reader:
        for key in keys:
            reader.read(bucket, key, 10_000)
        assert reader.epoch(bucket, keys[-5:], 10_000) == 5


def test_the_manuals_policies_build_and_pass_the_check(folder, shell):
    assert run_awning("policy", "new", folder / "tour").returncode == 0
    lru, sampler = blocks("policies.md", "The Rust SDK", "rust")
    for source, missing in [(lru, "Sampling: none"), (sampler, "Eviction: none")]:
        (folder / "tour/src/lib.rs").write_text(source)
        checked = run_awning("policy", "check", build(folder / "tour"))
        assert missing in checked.stdout, checked.stderr
    assert "1 passed" in shell(["cd tour && cargo test"])


@pytest.mark.parametrize(
    ("source", "why"),
    [("fn broken(", "unclosed delimiter"), ("", "declare it with `policy!`")],
)
def test_build_says_why_a_crate_is_no_policy(folder, source, why):
    assert run_awning("policy", "new", folder / "broken").returncode == 0
    (folder / "broken/src/lib.rs").write_text(source)
    run = run_awning("policy", "build", folder / "broken", env=CARGO_ENV, timeout=BUILD_TIMEOUT)
    assert (run.returncode, run.stdout) == (1, "")
    assert why in run.stderr


def test_the_python_example_evicts_and_samples_by_loss(serve, root, folder, shell):
    for path in ("sdk/wit", "examples/policies/python"):
        shutil.copytree(REPOSITORY / path, folder / path)
    keys, size = numbered(1000), 2000
    bucket, proxy = lay_out(root, keys, size), serve(root, memory="256KiB")
    output = shell(blocks("policies.md", "Policies in Python", "sh"), proxy)
    assert "Policy: hardest (boost=5.0), active" in output

    job = Job(proxy.s3, bucket, prefix="train/")
    job.report(list(range(1000)), [0.0] * 950 + [9.0] * 50)
    with Reader(proxy) as reader:
        reader.epoch(bucket, keys[-300:], size)
        assert reader.epoch(bucket, keys[-50:], size) == 50
    plan = job.plan(1)
    assert plan["policy"] == "hardest"
    assert mean(at >= 950 for at in plan["ids"]) == pytest.approx(250 / 1200, abs=0.04)
    assert max(plan["weights"]) / min(plan["weights"]) == pytest.approx(5, abs=0.01)
    assert proxy.metric("awning_policy_faults_total") == 0


def test_the_simulator_prints_what_its_page_shows(shell, folder):
    (table,) = blocks("simulate.md", "Simulating policies", "text")
    assert shell(blocks("simulate.md", "Simulating policies", "sh")) == table
    assert (folder / "hits.svg").read_text().startswith("<svg")
