"""The logic of reads into GPU memory, with a CPU tensor as the GPU and a stand-in for KvikIO.

This shows which path is reported and what is verified. Only `proxy/benches/run gpu` on a
machine with a GPU shows that cuFile works.
"""

import os
import sys
from contextlib import ExitStack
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
        self.settings |= {"compat_mode": "auto", "gds_threshold": 16384, "num_threads": 1}
        self.in_flight, self.interrupt = 0, False

    def get(self, name):
        return self.settings[name]

    def set(self, name, value):
        """Takes effect at once, and is undone only at the end of a `with`."""
        undo = ExitStack()
        undo.callback(self.settings.update, {name: self.settings[name]})
        self.settings[name] = value
        return undo

    def is_compat_mode_preferred(self):
        return not self.library

    def CuFile(self, name, flags):
        if self.settings["compat_mode"] == "off" and not self.file_system:
            raise RuntimeError("cuFile error: the file system is not supported")
        descriptor = os.open(name, os.O_RDONLY)

        def pread(tensor, size, offset):
            assert (self.settings["gds_threshold"], size % 4096, offset % 4096) == (0, 0, 0)
            self.in_flight += 1
            return SimpleNamespace(get=lambda: finish(tensor, offset))

        def finish(tensor, offset):
            self.in_flight -= 1
            if self.interrupt:
                self.interrupt = False
                raise KeyboardInterrupt
            return os.preadv(descriptor, [tensor.numpy()], offset)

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
        _gpu._find_cufile.cache_clear()
        reader = awning.DirectReader(store.name, client=awning.Client(store.proxy.url), **options)
        return reader.read_into(KEYS, torch.zeros(ROOM, dtype=torch.uint8))

    yield with_kvikio
    _gpu._find_cufile.cache_clear()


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


def test_a_kvikio_before_25_04_is_passed_over_with_a_warning(read, caplog):
    old = SimpleNamespace(__spec__=Kvikio.__spec__, __version__="25.02.01", CuFile=Mock())
    batch = read(old)
    assert (set(batch.paths), bytes_of(batch) == BODIES) == ({"o_direct"}, True)
    assert "25.02.01 is older than 25.04" in caplog.text


def test_a_kvikio_that_does_not_load_is_passed_over_with_a_warning(read, monkeypatch, caplog):
    read(None)
    assert "KvikIO" not in caplog.text
    monkeypatch.setattr(_gpu, "import_module", Mock(side_effect=ImportError("no libnvcomp.so.4")))
    batch = read(Kvikio())
    assert (set(batch.paths), bytes_of(batch) == BODIES) == ({"o_direct"}, True)
    assert "no libnvcomp.so.4" in caplog.text


def test_threads_grow_kvikios_pool_and_never_shrink_it(read):
    kvikio = Kvikio()
    for threads, pool in (6, 6), (2, 6), (8, 8):
        read(kvikio, threads=threads)
        assert kvikio.settings["num_threads"] == pool


def test_no_cufile_read_outlives_an_interrupted_call(read):
    kvikio = Kvikio()
    kvikio.interrupt = True
    with pytest.raises(KeyboardInterrupt):
        read(kvikio)
    assert kvikio.in_flight == 0
