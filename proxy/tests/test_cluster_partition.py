"""Runs `partition_cases.py` in a network of its own, where it may make and cut links."""

import subprocess
import sys
from pathlib import Path

import pytest

from harness import BINARY, REPOSITORY, clean_env
from harness.network import isolated

# Its files may belong to root, so the run removes them itself.
SCRIPT = 'd=$(mktemp -d); "$@" --basetemp "$d/run"; status=$?; rm -rf "$d"; exit $status'


@pytest.mark.timeout(900)
def test_partitions_cost_no_read_and_no_byte():
    cases = Path(__file__).with_name("partition_cases.py")
    command = [
        sys.executable,
        "-B",
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        "--timeout=240",
        cases,
    ]
    run = subprocess.run(
        [*isolated(), "sh", "-c", SCRIPT, "sh", *command, "--exitfirst"],
        env=clean_env({"AWNING_BIN": str(BINARY), "PYTEST_ADDOPTS": ""}),
        cwd=REPOSITORY,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stdout
