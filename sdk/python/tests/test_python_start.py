"""`awning.start`, and the wheel that brings the proxy with it."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import sysconfig
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import awning
from harness import BINARY, REPOSITORY, Client, clean_env, wait_until

# It reads one sample for each line of its input.
SCRIPT = """
import json, sys, awning
client = awning.start(sys.argv[1], **{"memory": "16MiB", "linger": 1} | json.loads(sys.argv[3]))
data = awning.Dataset(sys.argv[2])
for _ in sys.stdin:
    print(client.endpoint, len(data[0]), flush=True)
"""


@pytest.fixture
def caches(tmp_path):
    yield tmp_path / "caches"
    for record in tmp_path.glob("caches/awning/*/proxy.json"):
        with suppress(ProcessLookupError, FileNotFoundError):
            os.kill(json.loads(record.read_text())["pid"], signal.SIGTERM)


@pytest.fixture
def launch(origin, url, caches):
    def start(variables=None, **flags):
        env = {"PYTHONPATH": str(Path(awning.__file__).parents[1]), "AWNING_BIN": str(BINARY)}
        script = subprocess.Popen(
            [sys.executable, "-S", "-c", SCRIPT, origin, url, json.dumps(flags)],
            env=clean_env(env | {"XDG_CACHE_HOME": str(caches)} | (variables or {})),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        stack.enter_context(script)
        stack.callback(script.kill)
        return script

    with ExitStack() as stack:
        yield start


def read_one(script):
    """Has the script read a sample, and returns the endpoint that it used."""
    print(file=script.stdin, flush=True)
    line = script.stdout.readline()
    assert line.endswith(" 4096\n"), script.communicate()
    return line.split()[0]


def record_in(caches):
    [path] = caches.glob("awning/*/proxy.json")
    return json.loads(path.read_text())


def is_alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def test_scripts_share_one_proxy_which_ends_after_the_last_is_killed(launch, caches):
    scripts = [launch() for _ in range(3)]
    [endpoint] = set(map(read_one, scripts))
    pid = record_in(caches)["pid"]
    for script in scripts[:2]:
        script.communicate()
    assert (read_one(scripts[2]), record_in(caches)["pid"]) == (endpoint, pid)
    scripts[2].kill()
    wait_until(lambda: not is_alive(pid), "the proxy to end")
    read_one(launch())
    assert record_in(caches)["pid"] != pid


def test_other_users_can_use_neither_the_socket_nor_the_ports(launch, caches):
    socket = Path(read_one(launch()).removeprefix("unix://"))
    [folder] = caches.glob("awning/*")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (socket.parent, folder)} == {0o700}
    record = record_in(caches)
    assert Client(record["url"]).request("GET", "/").status == 403
    assert Client(record["admin"]).request("GET", "/status").status == 401


def test_a_proxy_that_crashes_under_a_script_is_started_again(launch, caches):
    script = launch()
    endpoint, pid = read_one(script), record_in(caches)["pid"]
    os.kill(pid, signal.SIGKILL)
    assert read_one(script) == endpoint
    wait_until(lambda: record_in(caches)["pid"] != pid, "the new proxy's record")


def test_other_settings_are_refused_with_the_ways_out(launch, caches):
    read_one(launch())
    _, errors = launch(memory="32MiB").communicate()
    assert "--memory=16MiB in place of --memory=32MiB" in errors
    assert f"`kill {record_in(caches)['pid']}`" in errors


def test_a_missing_binary_or_a_wrong_flag_is_named(launch):
    assert "Install the wheel" in launch({"AWNING_BIN": "absent"}).communicate()[1]
    assert "--memmory" in launch(memmory="1GiB").communicate()[1]


def test_the_wheel_of_a_release_trains_through_its_own_proxy(origin, url, caches, tmp_path):
    def run(*command, **variables):
        options = {"cwd": tmp_path, "env": clean_env(variables), "input": "\n", "text": True}
        return subprocess.check_output(command, **options)

    run(REPOSITORY / ".ci/release", "dist", AWNING_BIN=str(BINARY))
    [wheel] = tmp_path.glob("dist/awning-*-manylinux_2_*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-index", wheel)
    output = run(python, "-c", SCRIPT, origin, url, "{}", PATH="", XDG_CACHE_HOME=str(caches))
    assert output.endswith(" 4096\n")

    # It borrows this environment's PyTorch, which would take minutes to install.
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    examples = shutil.copytree(REPOSITORY / "examples", tmp_path / "examples")
    run(python, "-m", "training.prepare", "data", "--train=1000", "--val=1", PYTHONPATH=examples)
    wait_until(lambda: not list(caches.glob("awning/*/proxy.json")), "the first proxy to end")
    output = run(
        python, examples / "training/with_start.py", "data", PATH="", XDG_CACHE_HOME=caches
    )
    assert float(output.split()[1]) < 1.8  # Guessing gives a loss of 2.3.
