"""`Client` and `Job`, which need no torch."""

import math
import multiprocessing
import os
import pickle
import random
import socket
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from samples import body_of, lay_out, numbered, shard, unique, write

import awning
from awning._place import place
from harness import Cut, Drop, FaultyOrigin, Keys, Refuse, Response, Stall, clean_env

KEYS = numbered(1001)


def assert_reads(job, seed):
    for ids in (random.Random(seed + n).choices(range(len(job)), k=20) for n in range(30)):
        assert job.read(ids) == [body_of(job.keys[at], 4096) for at in ids]


@pytest.fixture
def relay(proxy):
    """A faulty network between the client and the proxy."""
    with FaultyOrigin(proxy) as relay:
        yield relay


def test_a_job_plans_reads_and_reports(proxy, url):
    with awning.Client() as client:
        job = client.job("whole", url, sampling="uniform", seed=3)
        assert (job.name, len(job), job.keys) == ("whole", 1001, KEYS)
        shares = [job.plan(0, rank=rank, world=4) for rank in range(4)]
        assert [(len(s.ids), s.padding) for s in shares] == [(251, 0), (251, 1), (251, 1), (251, 1)]
        assert sorted(at for s in shares for at in s.ids[: 251 - s.padding]) == list(range(1001))
        assert (shares[0].epoch, shares[0].policy, shares[0].distinct) == (0, "uniform", 1)
        assert_reads(job, 0)
        before = proxy.metric("awning_importance_samples_total")
        job.report([1, 2, 3], [0.5, math.nan, math.inf])
        client.report(url.split("/")[2], KEYS[:2], [1, 2])
        assert proxy.metric("awning_importance_samples_total") == before + 5


def test_the_package_works_with_the_standard_library_alone(proxy, url):
    script = f"""
import awning
assert len(awning.Dataset({url!r})[5]) == 4096
try:
    awning.DataLoader
except ImportError as error:
    print(error)
"""
    env = {"PYTHONPATH": str(Path(awning.__file__).parents[1]), "AWNING_ENDPOINT": proxy.url}
    output = subprocess.check_output([sys.executable, "-S", "-c", script], env=clean_env(env))
    assert b"pip install torch" in output


def test_any_number_of_keys_is_read(proxy, origin):
    objects = {"empty": b"", "고양이 a+b%2F?#": b"c", "large": random.Random(0).randbytes(3 << 20)}
    client, bucket = awning.Client(), write(origin, unique("data"), objects)
    assert client.read(bucket, objects) == list(objects.values())
    assert client.read(bucket, []) == []
    assert client.read(bucket, list(objects)[:2] * 35_000) == [b"", b"c"] * 35_000


def test_a_missing_sample_names_its_key_and_the_client_goes_on(proxy, origin):
    client, bucket = awning.Client(), lay_out(origin, ["a"])
    with pytest.raises(awning.SampleError, match="'gone'") as caught:
        client.read(bucket, ["a", "gone", "a"])
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.key, copy.status, str(copy)) == ("gone", 404, str(caught.value))
    assert client.read(bucket, ["a"]) == [body_of("a")]


def test_a_refusal_carries_the_code_of_the_proxy(proxy):
    with pytest.raises(awning.AwningError, match="absent") as caught:
        awning.Client().job("j", "s3://absent")
    assert (caught.value.code, caught.value.status) == ("NoSuchBucket", 404)


def test_a_scalar_loss_names_the_fix(proxy, url):
    with pytest.raises(ValueError, match='reduction="none"'):
        awning.Client().job("scalar", url).report([1], 0.5)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_started_after_a_request_each_get_their_own_bytes(proxy, url, method):
    job = awning.Client().job(method, url)
    job.read([0])
    context = multiprocessing.get_context(method)
    children = [context.Process(target=assert_reads, args=(job, 100 * n)) for n in (1, 2)]
    for child in children:
        child.start()
    assert_reads(job, 0)
    for child in children:
        child.join()
        assert child.exitcode == 0
    assert_reads(job, 0)


def test_a_forked_child_opens_a_connection_and_the_parent_keeps_its_own(relay, url):
    job = awning.Client(relay.url).job("ports", url)
    child = multiprocessing.get_context("fork").Process(target=job.read, args=([1],))
    job.read([0])
    child.start()
    child.join()
    job.read([2])
    before, forked, after = (request.port for request in relay.requests[-3:])
    assert before == after != forked


def test_threads_share_a_job(proxy, url):
    job = awning.Client().job("threads", url)
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(assert_reads, [job] * 4, range(0, 400, 100)))) == 4


def test_a_frame_of_another_sample_is_an_error(relay, url):
    job = awning.Client(relay.url).job("mixed", url)
    stray = Response.of(200, {}, struct.pack("<IIQ", 8, 200, 1) + b"x")
    relay.inject(lambda exchange: exchange.send(stray), times=1)
    with pytest.raises(awning.AwningError, match="asked for sample 7 and was sent sample 8"):
        job.read([7])


@pytest.mark.parametrize("fault", [Drop(), Cut(8), Cut(1000), Cut(4112), Refuse()], ids=str)
def test_a_broken_exchange_is_retried(relay, url, fault):
    job = awning.Client(relay.url).job("retried", url, sampling="uniform")
    relay.inject(fault, times=2)
    assert job.read([5, 6]) == [body_of(key, 4096) for key in KEYS[5:7]]
    relay.inject(fault, times=2)
    assert sorted(job.plan(0).ids) == list(range(1001))


def test_only_the_samples_that_the_origin_failed_are_read_again(serve, minio, faulty):
    proxy = serve(faulty, origin_timeout="300ms")
    bucket = minio.bucket({"a": b"a", "b": b"b", "c": b"c"})
    awning.Client(proxy.url).read(bucket, ["a", "c"])  # Cached, they cannot miss that timeout.
    faulty.inject(Refuse(), "GET", "b")
    with pytest.raises(awning.UnavailableError, match="'b'"):
        awning.Client(proxy.url, timeout=5).read(bucket, ["b"])
    with FaultyOrigin(proxy) as relay:
        asked = []

        def heal_after_one(exchange):
            asked.append(exchange.body.count(b'"a"'))
            reply = exchange.fetch()
            faulty.heal()
            exchange.send(reply)

        relay.inject(heal_after_one)
        assert awning.Client(relay.url).read(bucket, ["a", "b", "c"]) == [b"a", b"b", b"c"]
    assert (asked[0], set(asked[1:])) == (1, {0})


def test_a_proxy_that_is_down_is_retried_and_then_named(caplog):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(awning.UnavailableError, match=f"http://{address}.*awning serve"):
            awning.Client(address, timeout=0.3).read("data", ["a"])
    assert "retrying" in caplog.text


def test_a_silent_proxy_is_given_up_on(relay):
    relay.inject(Stall())
    with pytest.raises(awning.UnavailableError, match=relay.url):
        awning.Client(relay.url, timeout=0.3).read("data", ["a"])


def test_the_admin_port_is_told_from_the_data_port(proxy, url):
    with pytest.raises(awning.AwningError, match="AWNING_ENDPOINT"):
        awning.Client(proxy.admin_url).job("j", url)


def test_a_second_run_under_one_name_starts_afresh_unless_it_is_the_same_run(proxy, url):
    client, zeros = awning.Client(), [0] * 1001
    client.job("again", url, run="a").install_plan(0, zeros)
    assert list(client.job("again", url, run="a").plan(0).ids) == zeros
    for _ in range(2):
        job = client.job("again", url)
        job.install_plan(1, zeros)
        assert job.plan(0).distinct == 1
        with pytest.raises(awning.AwningError) as caught:
            job.install_plan(0, zeros)
        assert caught.value.code == "PlanConflict"


@pytest.mark.parametrize("few_keys", [0, 100], ids=["listed-again", "sent-again"])
def test_ids_keep_their_samples_when_the_job_is_lost_and_a_key_added(
    proxy, origin, monkeypatch, few_keys
):
    monkeypatch.setattr("awning._job._FEW_KEYS", few_keys)
    bucket = lay_out(origin, ["b", "c"])
    job = awning.Client().job("lost", f"s3://{bucket}")
    for added in ({}, {"a": b"shifts every id"}):
        proxy.admin("DELETE", "/jobs/lost").ok()
        write(origin, bucket, added)
        assert job.read([0, 1]) == [body_of("b"), body_of("c")]


def test_a_lost_tar_job_stops_if_a_shard_has_changed(proxy, origin):
    bucket = write(origin, unique("data"), {"s.tar": shard({"a.txt": b"old"})})
    job = awning.Client().job("shards", f"s3://{bucket}", format="tar")
    proxy.admin("DELETE", "/jobs/shards").ok()
    assert b"old" in job.read([0])[0]
    proxy.admin("DELETE", "/jobs/shards").ok()
    proxy.s3.put(bucket, "s.tar", shard({"a.txt": b"new"})).ok()
    with pytest.raises(awning.AwningError, match="changed at the origin"):
        job.read([0])


def test_requests_are_signed_over_tls(serve, origin, url, authority, tmp_path, monkeypatch):
    keys = Keys("trainer", "trainer-secret-key")
    proxy = serve(origin, keys=keys, tls=authority.issue(tmp_path))
    monkeypatch.setenv("AWNING_ENDPOINT", proxy.url)
    with pytest.raises(awning.AwningError, match="AWS_CA_BUNDLE"):
        awning.Dataset(url)
    monkeypatch.setenv("AWS_CA_BUNDLE", os.fspath(authority.ca))
    with pytest.raises(awning.AwningError, match="AWNING_ACCESS_KEY"):
        awning.Dataset(url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys.access)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys.secret)
    assert_reads(pickle.loads(pickle.dumps(awning.Client().job("signed", url))), 0)
    monkeypatch.setenv("AWNING_ACCESS_KEY", keys.access)
    monkeypatch.setenv("AWNING_SECRET_KEY", "wrong")
    with pytest.raises(awning.AwningError) as caught:
        awning.Dataset(url)
    assert caught.value.status == 403
    client = awning.Client(access_key=keys.access, secret_key=keys.secret)
    assert len(awning.Dataset(url, client=client)) == 1001
    assert keys.secret not in repr(client)


def test_a_unix_socket_serves_signed_requests_through_a_restart(serve, origin, url):
    keys = Keys("trainer", "trainer-secret-key")
    with tempfile.TemporaryDirectory() as folder:  # pytest's paths are too long for a socket.
        proxy = serve(origin, keys=keys, unix_socket=f"{folder}/s")
        client = awning.Client(
            f"unix://{folder}/s", access_key=keys.access, secret_key=keys.secret, timeout=10
        )
        job = client.job("local", url)
        assert_reads(job, 0)
        proxy.restart()
        assert_reads(pickle.loads(pickle.dumps(job)), 0)
        with pytest.raises(awning.UnavailableError, match=f"unix://{folder}/absent"):
            awning.Client(f"unix://{folder}/absent", timeout=0.1).read("data", ["a"])


@pytest.mark.parametrize(("cpus", "node"), [({0, 9}, 0), ({4}, 12), ({3, 4}, None)])
def test_a_process_has_a_node_if_all_its_cpus_lie_there(tmp_path, monkeypatch, cpus, node):
    lists = {"node0/cpulist": b"0-3,9\n", "node1/cpulist": b"\n", "node12/cpulist": b"4-8\n"}
    monkeypatch.setattr("awning._place._NODES", tmp_path / write(tmp_path, "nodes", lists))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: cpus)
    assert place() == {"machine": socket.gethostname(), "node": node}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"endpoint": "ftp://127.0.0.1"}, "must look like"),
        ({"endpoint": "unix://relative"}, "unix:///path"),
        ({"endpoint": "http://127.0.0.1:port"}, "must look like"),
        ({"endpoint": "http://127.0.0.1:1/bucket"}, "must look like"),
        ({"endpoint": "https://127.0.0.1:1", "ca_bundle": "absent.pem"}, "absent.pem"),
        ({"access_key": "alone"}, "secret_key"),
        ({"timeout": 0}, "timeout"),
    ],
)
def test_a_bad_setting_is_named_before_any_request(options, message):
    with pytest.raises(ValueError, match=message):
        awning.Client(**options)
