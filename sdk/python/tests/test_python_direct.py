"""`DirectReader` into host memory."""

import errno
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from direct_reads import BODIES, KEYS, ROOM, bytes_of, filled_store, spoil

import awning
from harness import BINARY, MIB, REPOSITORY, FaultyOrigin, clean_env, wait_until
from harness.disk import places
from harness.store import noise


@pytest.fixture
def store(serve, root, tmp_path):
    return filled_store(serve, root, tmp_path / "disk")


@pytest.fixture
def direct(store):
    def reader(url=store.proxy.url, **options):
        return awning.DirectReader(store.name, client=awning.Client(url), **options)

    return reader


def over_http(batch):
    assert bytes_of(batch) == BODIES
    return [key for key, path in zip(KEYS, batch.paths, strict=True) if path == "http"]


@pytest.mark.parametrize("threads", [1, 4])
def test_samples_land_in_order_at_aligned_offsets(store, direct, threads):
    buffer = awning.host_buffer(ROOM)
    batch = direct(threads=threads).read_into(KEYS, buffer)
    assert (bytes_of(batch), set(batch.paths)) == (BODIES, {"o_direct"})
    assert batch.offsets == [0, 4096, 8192, 122_880, 122_880 + MIB]
    assert buffer[8192 : 8192 + batch.lengths[2]] == BODIES[2]
    assert store.proxy.metric("awning_reads_total", source="disk") == len(KEYS)
    assert store.proxy.metric("awning_cache_objects", tier="memory") <= 1


def test_a_job_is_read_by_id_also_after_the_proxy_forgot_it(store):
    job = awning.Client(store.proxy.url).job("direct", f"s3://{store.name}")
    reader = pickle.loads(pickle.dumps(awning.DirectReader(job)))
    store.proxy.restart()
    batch = reader.read_into(torch.tensor([2, 0, 2]), awning.host_buffer(ROOM))
    assert (bytes_of(batch), set(batch.paths)) == ([BODIES[n] for n in (2, 0, 2)], {"o_direct"})
    assert len(reader.read_into([], bytearray())) == 0


def test_threads_share_a_reader(direct):
    reader = direct()
    with ThreadPoolExecutor(4) as pool:
        batches = pool.map(lambda _: reader.read_into(KEYS, awning.host_buffer(ROOM)), range(8))
        assert [over_http(batch) for batch in batches] == [[]] * 8


def test_a_reader_that_has_been_used_survives_fork(direct):
    reader = direct()

    def read():
        assert over_http(reader.read_into(KEYS, awning.host_buffer(ROOM))) == []

    for _ in range(3):
        read()
    child = multiprocessing.get_context("fork").Process(target=read, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_no_read_lands_in_the_buffer_after_an_interrupt(direct, monkeypatch):
    read, caller, under_way = os.preadv, threading.current_thread(), []

    def slowly(*arguments):
        if threading.current_thread() is not caller:
            under_way.append(arguments)
            time.sleep(0.2)
            signal.pthread_kill(caller.ident, signal.SIGUSR1)
            time.sleep(0.2)
            under_way.pop()
        return read(*arguments)

    monkeypatch.setattr(os, "preadv", slowly)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            direct(threads=2).read_into(KEYS[1:3], awning.host_buffer(ROOM))
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert under_way == []


def test_a_tensor_of_any_type_is_filled_in_place(direct):
    tensor = torch.frombuffer(awning.host_buffer(ROOM), dtype=torch.float32).view(-1, 2)
    batch = direct().read_into(KEYS, tensor)
    assert (bytes_of(batch), set(batch.paths)) == (BODIES, {"o_direct"})
    assert batch[2].data_ptr() == tensor.data_ptr() + batch.offsets[2]


def test_an_unaligned_buffer_is_read_through_the_page_cache(direct):
    batch = direct().read_into(KEYS, awning.host_buffer(ROOM + 1)[1:])
    assert (bytes_of(batch), set(batch.paths)) == (BODIES, {"buffered"})


def test_what_is_not_on_disk_comes_over_http_and_is_there_next_time(store, direct):
    keys, body = [KEYS[2], "new", KEYS[0], "empty"], store.plant("new", noise(5000))
    store.plant("empty", b"")
    reader, buffer = direct(), awning.host_buffer(ROOM)
    batch = reader.read_into(keys, buffer)
    assert batch.paths == ["o_direct", "http", "o_direct", "http"]
    wait_until(lambda: reader.read_into(keys, buffer).paths[1] == "o_direct", "the disk write")
    assert bytes_of(batch) == [BODIES[2], body, BODIES[0], b""]
    with pytest.raises(awning.SampleError, match="absent"):
        reader.read_into([KEYS[0], "absent"], buffer)


def test_a_flipped_bit_is_caught_unless_the_checksum_is_waived_by_name(store, direct, caplog):
    spoil(store, KEYS[4])
    buffer = awning.host_buffer(ROOM)
    assert bytes_of(direct(verify="lease-only").read_into(KEYS, buffer)) != BODIES
    assert over_http(direct().read_into(KEYS, buffer)) == [KEYS[4]]
    assert "checksum" in caplog.text
    with pytest.raises(ValueError, match="lease-only"):
        direct(verify=False)


@pytest.mark.parametrize("verify", ["checksum", "lease-only"])
@pytest.mark.parametrize("damage", [os.unlink, lambda file: os.truncate(file, 0)])
def test_a_lost_segment_is_read_over_http(store, direct, damage, verify):
    damage(places(store.proxy, store.name, KEYS)[0]["extents"][0]["file"])
    assert over_http(direct(verify=verify).read_into(KEYS, awning.host_buffer(ROOM))) == KEYS


def before_release(relay, action):
    def act(exchange):
        action()
        exchange.send(exchange.fetch())

    relay.inject(act, when=lambda request: request.target == "/release", times=1)


@pytest.mark.parametrize("verify", ["checksum", "lease-only"])
def test_nothing_read_under_a_lost_lease_is_used(store, direct, verify):
    buffer = awning.host_buffer(ROOM)

    def lose_it():
        store.proxy.restart()
        buffer[:] = bytes(ROOM)

    with FaultyOrigin(store.proxy) as relay:
        before_release(relay, lose_it)
        assert over_http(direct(relay.url, verify=verify).read_into(KEYS, buffer)) == KEYS


def test_a_retried_sample_that_has_grown_overwrites_no_other(store, direct):
    spoil(store, KEYS[0])
    with FaultyOrigin(store.proxy) as relay:
        before_release(relay, lambda: store.put(KEYS[0], noise(9000)).ok())
        batch = direct(relay.url).read_into(KEYS, awning.host_buffer(ROOM))
    assert bytes_of(batch) == [noise(9000), *BODIES[1:]]


def test_a_small_buffer_is_left_alone_and_the_lease_is_given_back(store, direct):
    buffer = bytearray(8191)
    with FaultyOrigin(store.proxy) as relay:
        with pytest.raises(ValueError, match="8,192 bytes, not 8,191"):
            direct(relay.url).read_into(KEYS[:2], buffer)
        assert [request.target for request in relay.seen()] == ["/locate", "/release"]
    assert not any(buffer)


def test_a_file_that_may_not_be_opened_is_read_over_http_with_one_warning(
    direct, monkeypatch, caplog
):
    def refuse(path, flags):
        raise PermissionError(errno.EACCES, "Permission denied", path)

    reader = direct()
    monkeypatch.setattr(os, "open", refuse)
    for _ in range(2):
        assert over_http(reader.read_into(KEYS, awning.host_buffer(ROOM))) == KEYS
    assert caplog.text.count("Permission denied") == 1


def test_a_proxy_without_the_flag_is_an_error_that_names_it(proxy):
    with pytest.raises(awning.AwningError, match="--direct-reads"):
        awning.DirectReader("data").read_into(["key"], bytearray(4096))


@pytest.mark.parametrize(
    "buffer",
    [bytes(4096), memoryview(bytearray(8192))[::2], torch.zeros(64, 64).T],
    ids=["read-only", "strided", "transposed"],
)
def test_a_buffer_that_cannot_be_filled_is_refused(proxy, buffer):
    with pytest.raises(ValueError, match="buffer must be"):
        awning.DirectReader("data").read_into(["key"], buffer)


def test_without_xxhash_the_checksum_is_not_quietly_skipped(proxy, monkeypatch):
    monkeypatch.setitem(sys.modules, "xxhash", None)
    with pytest.raises(ImportError, match="pip install xxhash"):
        awning.DirectReader("data")
    awning.DirectReader("data", verify="lease-only")


def test_the_check_command_does_not_pass_without_a_gpu(tmp_path):
    command = [sys.executable, "-m", "awning.check_direct", tmp_path, "--awning", BINARY]
    env = {"PYTHONPATH": str(REPOSITORY / "sdk/python/src"), "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, env=clean_env(env), capture_output=True, text=True, check=False)
    assert done.stdout.count("36 by o_direct") == done.stdout.count("are right") == 2, done
    assert (done.returncode, "no GPU" in done.stderr, list(tmp_path.iterdir())) == (1, True, [])
