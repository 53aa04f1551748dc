"""The logic of reads into GPU memory, with a CPU tensor as the GPU and a stand-in for KvikIO.

This shows which path is reported and what is verified. Only `python -m awning.check_direct` on a
machine with a GPU shows that cuFile works.
"""

import os
import sys
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from direct_reads import BODIES, KEYS, ROOM, bytes_of, filled_store, spoil

import awning
from awning import _direct, _gpu
from harness.disk import places


class Kvikio:
    """Plays `kvikio`, `kvikio.defaults` and `kvikio.cufile_driver`."""

    __spec__ = ModuleSpec("kvikio", None)
    CompatMode = SimpleNamespace(OFF="off", ON="on")

    def __init__(self, library=True, driver=True, allow_compat=True, file_system=True):
        self.library, self.file_system = library, file_system
        self.settings = {"is_gds_available": driver, "allow_compat_mode": allow_compat}
        self.settings |= {"compat_mode": "auto", "gds_threshold": 16384}

    def get(self, name):
        return self.settings[name]

    @contextmanager
    def set(self, name, value):
        before, self.settings[name] = self.settings[name], value
        try:
            yield
        finally:
            self.settings[name] = before

    def is_compat_mode_preferred(self):
        return not self.library

    def CuFile(self, name, flags):
        if self.settings["compat_mode"] == "off" and not self.file_system:
            raise RuntimeError("cuFile error: the file system is not supported")
        descriptor = os.open(name, os.O_RDONLY)

        def pread(tensor, size, offset):
            assert (self.settings["gds_threshold"], size % 4096, offset % 4096) == (0, 0, 0)
            return SimpleNamespace(get=lambda: os.preadv(descriptor, [tensor.numpy()], offset))

        return SimpleNamespace(pread=pread, close=lambda: os.close(descriptor))


@pytest.fixture
def store(serve, root, tmp_path):
    return filled_store(serve, root, tmp_path / "disk")


@pytest.fixture
def read(store, monkeypatch):
    def unpinned(size, pinned):
        return torch.frombuffer(awning.host_buffer(size), dtype=torch.uint8)

    monkeypatch.setattr(_direct, "_target", _gpu.GpuTarget)
    monkeypatch.setattr(_gpu, "host_buffer", unpinned)
    monkeypatch.setattr(torch.cuda, "current_stream", Mock())

    def with_kvikio(kvikio, **options):
        for name in ("kvikio", "kvikio.defaults", "kvikio.cufile_driver"):
            monkeypatch.setitem(sys.modules, name, kvikio)
        reader = awning.DirectReader(store.name, client=awning.Client(store.proxy.url), **options)
        return reader.read_into(KEYS, torch.zeros(ROOM, dtype=torch.uint8))

    return with_kvikio


def test_only_a_read_that_must_have_used_gpudirect_is_called_so(read, monkeypatch):
    for kvikio, path in [
        (Kvikio(allow_compat=False), "gds"),
        (Kvikio(), "cufile"),
        (Kvikio(driver=False), "cufile-compat"),
        (Kvikio(library=False, allow_compat=False), "cufile-compat"),
        (Kvikio(file_system=False, allow_compat=False), "cufile-compat"),
        (None, "o_direct"),
    ]:
        batch = read(kvikio)
        assert (set(batch.paths), bytes_of(batch) == BODIES) == ({path}, True)
    monkeypatch.setenv("CUFILE_FORCE_COMPAT_MODE", "true")
    assert set(read(Kvikio(allow_compat=False)).paths) == {"cufile-compat"}


@pytest.mark.parametrize("kvikio", [Kvikio(), None], ids=["cufile", "staged"])
def test_a_flipped_bit_does_not_stay_on_the_gpu(store, read, kvikio):
    spoil(store, KEYS[2])
    batch = read(kvikio)
    assert (bytes_of(batch) == BODIES, batch.paths.index("http")) == (True, 2)
    assert batch.paths.count("http") == 1


@pytest.mark.parametrize("damage", [os.unlink, lambda file: os.truncate(file, 0)])
def test_a_failed_cufile_read_is_noticed_without_a_checksum(store, read, damage):
    damage(places(store.proxy, store.name, KEYS)[0]["extents"][0]["file"])
    batch = read(Kvikio(), verify="lease-only")
    assert (bytes_of(batch) == BODIES, set(batch.paths)) == (True, {"http"})
