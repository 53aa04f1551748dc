"""Reads that the proxy writes straight into the caller's memory."""

import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from samples import body_of, lay_out, numbered

import awning
from harness import KIB, MIB, Keys, wait_until

KEYS, SIZE = numbered(64), 110 * KIB
LOGIN = Keys("trainer", "the-trainers-secret")


@pytest.fixture
def bucket(root):
    return lay_out(root, KEYS, SIZE)


@pytest.fixture
def proxy(serve, root, tmp_path):
    return serve(root, unix_socket=tmp_path / "s", keys=LOGIN)


@pytest.fixture
def client(proxy, tmp_path):
    return awning.Client(f"unix://{tmp_path}/s", access_key=LOGIN[0], secret_key=LOGIN[1])


@pytest.fixture
def reader(client, bucket):
    return awning.DirectReader(client.job("j", f"s3://{bucket}"))


def bodies(ids):
    return [body_of(KEYS[at], SIZE) for at in ids]


def mapped(proxy):
    return Path(f"/proc/{proxy.process.pid}/maps").read_text().count("memfd:awning")


def test_samples_arrive_in_the_buffer_before_and_after_a_restart(proxy, reader):
    buffer = awning.host_buffer(MIB, shared=True)
    for ids in ([5, 1, 5], [5, 63], [7]):
        batch = reader.read_into(ids, buffer)
        assert (list(map(bytes, batch)), set(batch.paths)) == (bodies(ids), {"shared"})
        assert batch.offsets == [112 * KIB * at for at in range(len(ids))]
        if len(ids) == 2:
            proxy.restart()
    del batch, buffer
    gc.collect()
    wait_until(lambda: not mapped(proxy), "the proxy to let go of the buffer")


def test_threads_fill_their_own_parts_of_one_tensor(reader):
    tensor = torch.frombuffer(awning.host_buffer(4 * MIB, shared=True), dtype=torch.uint8)

    def fill(part):
        for first in range(part, 56, 4):
            ids = range(first, first + 8)
            batch = reader.read_into(ids, tensor[part * MIB : (part + 1) * MIB])
            assert [it.numpy().tobytes() for it in batch] == bodies(ids)
        return set(batch.paths)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fill, range(4))) == [{"shared"}] * 4


def test_large_and_empty_objects_are_read_by_key(client, root, bucket):
    objects = {"large": body_of("large", 20 * MIB + 1), "empty": b"", "last": b"x"}
    for key, body in objects.items():
        (root / bucket / key).write_bytes(body)
    reader, buffer = (
        awning.DirectReader(bucket, client=client),
        awning.host_buffer(21 * MIB, shared=True),
    )
    for _ in ("misses", "hits"):
        batch = reader.read_into(objects, buffer)
        assert (list(map(bytes, batch)) == list(objects.values()), set(batch.paths)) == (
            True,
            {"shared"},
        )
    with pytest.raises(awning.SampleError, match="gone"):
        reader.read_into(["last", "gone"], buffer)


def test_a_buffer_that_is_too_small_gets_the_size_and_nothing_is_written_past_it(reader):
    buffer = awning.host_buffer(MIB, shared=True)
    with pytest.raises(ValueError, match="344,064 bytes, not 200,000"):
        reader.read_into([0, 1, 2], buffer[:200_000])
    assert not any(buffer[200_000:])


def test_a_wrong_key_reads_nothing(proxy, bucket, tmp_path):
    stranger = awning.Client(f"unix://{tmp_path}/s", access_key=LOGIN[0], secret_key="a guess")
    buffer = awning.host_buffer(MIB, shared=True)
    with pytest.raises(awning.AwningError, match="Signature"):
        awning.DirectReader(bucket, client=stranger).read_into(KEYS[:2], buffer)
    assert not any(buffer)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_loader_shares_memory_unasked_and_each_worker_has_its_own(
    proxy, client, bucket, workers
):
    dataset = awning.Dataset(f"s3://{bucket}", client=client)
    options = {"num_workers": workers, "collate_fn": list, "persistent_workers": workers > 0}
    with awning.DataLoader(dataset, 8, **options) as loader:
        for batch in loader.batches():
            assert batch.data == bodies(batch.ids.tolist())
        assert mapped(proxy) >= max(1, workers)


def test_samples_that_outgrow_the_loaders_buffer_still_come_whole(client, root, bucket):
    (root / bucket / "large").write_bytes(body_of("large", 3 * MIB))
    client.read(bucket, KEYS[:4])
    mixed = client.read(bucket, [KEYS[0], "large", KEYS[1], KEYS[2]])
    is_right = mixed == [*bodies([0]), body_of("large", 3 * MIB), *bodies([1, 2])]
    assert is_right
