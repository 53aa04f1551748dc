"""The release archive, the wheel and the systemd unit work away from the checkout."""

import configparser
import os
import shutil
import subprocess
import sys
from string import Template

import pytest
from samples import lay_out, numbered

from harness import BINARY, REPOSITORY, clean_env
from harness.proxy import BANNER

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-index", "--no-build-isolation", "--no-cache-dir"]
TRAINER = """
import sys, awning
job = awning.Client(sys.argv[1]).job("installed", sys.argv[2])
ids = job.plan(0).ids
job.report(ids, [float(len(body)) for body in job.read(ids)])
"""


def run(*command, cwd, **variables):
    done = subprocess.run(
        command, cwd=cwd, env=clean_env(variables), capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """A folder into which the release archive was unpacked."""
    dist, prefix = tmp_path_factory.mktemp("dist"), tmp_path_factory.mktemp("prefix")
    archive = run(REPOSITORY / ".ci/release", ".", cwd=dist, AWNING_BIN=str(BINARY)).strip()
    run("sha256sum", "--check", f"{archive}.sha256", cwd=dist)
    run("tar", "-xzf", archive, "--strip-components=1", cwd=prefix)
    return prefix


def test_the_archive_runs_its_own_quickstart(prefix, tmp_path):
    output = run(
        prefix / "share/doc/awning/examples/quickstart/run",
        *("--images=1000", "--lru-epochs=1", "--shade-epochs=1"),
        cwd=tmp_path,
        AWNING_BIN=str(prefix / "bin/awning"),
        QUICKSTART_PYTHON=sys.executable,
    )
    assert "An epoch took 1,000 origin fetches under lru" in output


def test_the_archive_completes_commands_in_bash(prefix):
    script = """
        . share/bash-completion/completions/awning
        COMP_WORDS=(awning policy roll) COMP_CWORD=2
        _awning awning roll policy
        echo "${COMPREPLY[@]}"
    """
    assert run("bash", "-c", script, cwd=prefix) == "rollback\n"


def test_the_archive_holds_the_licences_of_what_it_links(prefix):
    text = (prefix / "share/doc/awning/THIRD-PARTY-LICENSES").read_text()
    assert "Permission is hereby granted" in text.split("==== tokio v")[1].split("====")[0]
    assert "==== awning" not in text


def test_the_systemd_units_command_serves_with_the_example_settings(prefix, root, tmp_path):
    deploy = prefix / "share/doc/awning/examples/deploy"
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(deploy / "awning.service")
    shutil.copy(deploy / "awning.toml", tmp_path)
    line = Template(unit["Service"]["ExecStart"].replace("/usr/local", str(prefix)))
    command = line.substitute(CREDENTIALS_DIRECTORY=tmp_path, STATE_DIRECTORY=tmp_path / "state")
    local = ["--origin", root, "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    with subprocess.Popen(
        [*command.split(), *local], env=clean_env(), stdout=subprocess.PIPE, text=True
    ) as proxy:
        try:
            assert BANNER.search(proxy.stdout.readline())
        finally:
            proxy.terminate()
    assert proxy.returncode == 0
    assert os.listdir(tmp_path / "state")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_python_package_trains_with_nothing_else_installed(source, serve, root, tmp_path):
    if source == "wheel":
        run(*PIP, "wheel", *OFFLINE, REPOSITORY / "sdk/python", cwd=tmp_path)
        (package,) = tmp_path.glob("awning-*-py3-none-any.whl")
    else:
        package = f"git+{REPOSITORY.as_uri()}#subdirectory=sdk/python"
    site = tmp_path / "site"
    run(*PIP, "install", *OFFLINE, "--target", site, package, cwd=tmp_path)
    assert (site / "awning/py.typed").is_file()

    bucket, proxy = lay_out(root, numbered(50)), serve(root)
    # -S leaves out this Python's own packages.
    trainer = [sys.executable, "-S", "-c", TRAINER, proxy.url, f"s3://{bucket}/train"]
    run(*trainer, cwd=tmp_path, PYTHONPATH=str(site))
    assert proxy.metric("awning_reads_total") == 50
    assert proxy.metric("awning_importance_samples_total", outcome="accepted") == 50
