"""Starting and stopping: where settings come from, and one clear line for each mistake."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB, Hold, Keys, free_port, run_awning, wait_until
from harness.proxy import DEFAULT_FLAGS, command_line
from harness.store import Bucket


@pytest.fixture
def refusal(root):
    """Starts a proxy that must refuse to, and returns its exit status and its one line."""

    def start(env=None, **flags):
        arguments = command_line({**DEFAULT_FLAGS, "origin": root, **flags})
        done = run_awning("serve", *arguments, env=env, timeout=60)
        assert (done.stdout, len(done.stderr.splitlines())) == ("", 1), done.stderr
        return done.returncode, done.stderr

    return start


def capacity(proxy):
    return proxy.metric("awning_cache_capacity_bytes", tier="memory")


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"memroy": "1G"}, ["--memroy", "--memory"]),
        ({"memory": "lots"}, ["--memory", "lots"]),
        ({"ttl": "soon"}, ["--ttl", "soon"]),
        ({"listen": "nowhere"}, ["--listen", "nowhere"]),
        ({"partitions": "0"}, ["--partitions"]),
        ({"log_format": "yaml"}, ["--log-format", "json"]),
        ({"policy_param": "repeats"}, ["--policy-param"]),
        ({"tls_cert": "cert.pem"}, ["--tls-key"]),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_wrong_flag_is_a_usage_error_that_names_it(refusal, flags, named):
    status, line = refusal(**flags)
    assert (status, [word for word in named if word not in line]) == (2, []), line


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"origin": "no-such-folder"}, ["no-such-folder", "--origin"]),
        ({"origin": "ftp://127.0.0.1"}, ["--origin"]),
        ({"origin": "http://127.0.0.1:1/bucket"}, ["--origin", "bucket"]),
        ({"origin": "https://127.0.0.1:1", "origin_ca": "no-such.pem"}, ["no-such.pem"]),
        ({"policy": "shaed"}, ["shaed", "shade"]),
        ({"policy_param": "repaets=2"}, ["repaets", "repeats"]),
        ({"config": "no-such.toml"}, ["no-such.toml"]),
        ({"tls_cert": "no-such.pem", "tls_key": "no-such.key"}, ["no-such."]),
        ({"access_log": "no-such-folder/log"}, ["no-such-folder/log"]),
        ({"memory": "1"}, ["--memory"]),
        ({"listen": "0.0.0.0:0"}, ["AWNING_ACCESS_KEY", "--allow-anonymous"]),
        ({"admin_listen": "0.0.0.0:0"}, ["AWNING_ADMIN_TOKEN", "--allow-anonymous"]),
        ({"env": {"AWNING_ACCESS_KEY": "alone"}}, ["AWNING_SECRET_KEY"]),
        ({"env": {"AWNING_ADMIN_TOKEN": "sésame"}}, ["AWNING_ADMIN_TOKEN", "ASCII"]),
        ({"env": {"AWNING_TTL": "soon"}}, ["soon"]),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_a_setting_that_cannot_work_names_the_cause(refusal, flags, named):
    status, line = refusal(**flags)
    assert status in (1, 2)
    assert [word for word in named if word not in line] == [], line


def test_an_admin_token_from_a_file_may_end_in_a_line_break(serve, root):
    proxy = serve(root, admin_token="secret\r\n")
    assert proxy.cli("status").returncode == 0
    proxy.admin_token = "secret"
    assert proxy.admin("GET", "/policy").status == 200


@pytest.mark.parametrize("flag", ["listen", "admin_listen"])
def test_a_busy_port_names_the_address_and_the_flag(refusal, serve, root, flag):
    # Another Awning is the likeliest holder, and the one that SO_REUSEPORT would let in.
    other = serve(root)
    address = (other.url if flag == "listen" else other.admin_url).removeprefix("http://")
    status, line = refusal(**{flag: address})
    assert (status, address in line, f"--{flag.replace('_', '-')}" in line) == (1, True, True)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('memroy = "1G"', "memroy"),
        ('ttl = "soon"', "soon"),
        ("ttl = ", "awning.toml"),
        ('[[keys]]\naccess_key = "a"', "secret_key"),
        ('[[keys]]\naccess_key = "a"\nsecret_key = "hush"\nreadonly = true', "readonly"),
    ],
)
def test_a_mistake_in_the_file_is_named(refusal, tmp_path, text, named):
    (tmp_path / "awning.toml").write_text(text)
    status, line = refusal(config=tmp_path / "awning.toml")
    assert (status in (1, 2), named in line, "hush" in line) == (True, True, False), line


def test_a_flag_beats_the_environment_which_beats_the_file(serve, root, tmp_path):
    config = tmp_path / "awning.toml"
    config.write_text('memory = "2MiB"')
    env = {"AWNING_MEMORY": "3MiB"}
    assert capacity(serve(root, config=config, memory=None)) == 2 * MIB
    assert capacity(serve(root, config=config, memory=None, env=env)) == 3 * MIB
    assert capacity(serve(root, config=config, memory="4MiB", env=env)) == 4 * MIB


def test_the_file_takes_every_kind_of_value(serve, root, tmp_path):
    config = tmp_path / "awning.toml"
    config.write_text(
        f'origin = "{root}"\nmemory = 4194304\npartitions = 2\nread-only = true\n'
        'job_memory = "64MiB"\npolicy = "shade"\n[policy_param]\nrepeats = 3\n'
    )
    proxy = serve(None, memory=None, env={"AWNING_CONFIG": str(config)})
    assert proxy.metric("awning_cache_capacity_bytes", partition=1) == 2 * MIB
    assert float(proxy.admin("GET", "/policy").json()["params"]["repeats"]) == 3
    assert proxy.s3.request("PUT", "/bucket").status == 403
    writable = serve(None, config=config, env={"AWNING_READ_ONLY": "false"})
    assert writable.s3.request("PUT", "/bucket").status == 200


@pytest.mark.parametrize(
    ("text", "size"),
    [("1MiB", MIB), ("1.5mib", 3 * MIB // 2), ("500 MB", 500_000_000), ("2097152", 2 * MIB)],
)
def test_sizes_are_read_as_people_write_them(serve, root, text, size):
    assert capacity(serve(root, memory=text)) == pytest.approx(size, abs=4096)


def test_the_default_origin_is_created(serve, tmp_path):
    bucket = Bucket(serve(None, cwd=tmp_path).s3, "data")
    bucket.request("PUT", None).ok()
    bucket.put("k", b"data").ok()
    assert (tmp_path / "awning-data" / "data" / "k").read_bytes() == b"data"


def test_a_public_listener_starts_with_keys_or_by_explicit_choice(serve, root):
    keyed = serve(root, listen="0.0.0.0:0", keys=Keys("access", "secret"))
    assert (
        keyed.s3.request("GET", "/").status,
        keyed.s3.using(None).request("GET", "/").status,
    ) == (200, 403)
    anonymous = serve(root, listen="0.0.0.0:0", allow_anonymous=True)
    assert anonymous.s3.request("GET", "/", {"host": "cache.internal"}).status == 200


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_requests_in_flight_finish(faulty_store, faulty, how):
    store = faulty_store(origin_timeout="10m")
    store.plant("k", b"data")
    hold = Hold()
    faulty.inject(hold, "GET", "k")

    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(store.proxy.url.rpartition(":")[2]))) != 0

    with ThreadPoolExecutor(1) as pool:
        read = pool.submit(store.get, "k")
        try:
            assert hold.reached.wait(60)
            store.proxy.process.send_signal(how)
            wait_until(refuses_connections, "the listener to close")
        finally:
            hold.release.set()
        assert read.result().body == b"data"
    assert store.proxy.process.wait(60) == 0


def test_logs_can_be_json_and_a_key_cannot_forge_a_line(serve, minio, tmp_path):
    log = tmp_path / "access.log"
    proxy = serve(minio, log_format="json", access_log=log)
    bucket = minio.bucket({"k": b"data"})
    for key in ("k", "k", 'forged\n"line'):
        proxy.s3.get(bucket, key)
    assert proxy.stop() == 0
    assert [json.loads(line) for line in proxy.log.splitlines()]
    assert len([line for line in log.read_text().splitlines() if bucket in line]) == 3
    assert not any(line.startswith('"line') for line in log.read_text().splitlines())


def test_a_command_names_the_proxy_that_it_cannot_reach():
    url = f"http://127.0.0.1:{free_port()}"
    done = run_awning("status", "--admin", url)
    assert (done.returncode, len(done.stderr.splitlines()), url in done.stderr) == (1, 1, True)


def test_an_endpoint_variable_that_aws_as_the_origin_ignores_is_named(serve):
    env = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}
    # It only starts, so nothing is sent to AWS.
    proxy = serve("s3://", env=env | {"AWS_ENDPOINT_URL": "http://127.0.0.1:1"})
    assert "AWS_ENDPOINT_URL is not used" in proxy.log
