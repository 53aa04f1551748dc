"""Reading extents of the disk tier into GPU memory: through cuFile if KvikIO is installed.

Without a KvikIO that works, they are read into pinned host memory, and copied.
"""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import torch

from ._host import Digest, Extent, HostTarget, Outcome, ReadPath, aligned, flat_bytes, host_buffer
from ._log import logger

# KvikIO's settings are the whole process's.
_settings_lock = threading.Lock()


class GpuTarget:
    """A caller's CUDA tensor."""

    def __init__(self, buffer: torch.Tensor, threads: int) -> None:
        self.bytes = flat_bytes(buffer)
        self._threads = threads

    def store(self, at: int, body: bytes) -> None:
        if body:
            source = torch.frombuffer(bytearray(body), dtype=torch.uint8)
            self.bytes[at : at + len(body)].copy_(source)

    def load(self, extents: Sequence[Extent], digest: Digest | None) -> list[Outcome]:
        used = self.bytes[: extents[-1].at + aligned(extents[-1].length)]
        cufile = _find_cufile()
        if cufile is None:
            staging = self._staging(len(used))
            outcomes = staging.load(extents, digest)
            used.copy_(staging.bytes)
            return outcomes

        # cuFile does not wait for kernels that still use the buffer.
        torch.cuda.current_stream(used.device).synchronize()
        outcomes = cufile.read(extents, used, self._threads)
        if digest is None:
            return outcomes
        # The checksum is computed on the CPU, from what the GPU really holds.
        staging = self._staging(len(used))
        staging.bytes.copy_(used)
        for number, extent in enumerate(extents):
            if not isinstance(outcomes[number], OSError):
                try:
                    extent.check(extent.length, staging.memory, digest)
                except OSError as error:
                    outcomes[number] = error
        return outcomes

    def _staging(self, size: int) -> HostTarget:
        return HostTarget(host_buffer(size, pinned=True), self._threads)


@cache
def _find_cufile() -> "_CuFile | None":
    try:
        return _CuFile()
    except (ImportError, OSError, RuntimeError) as error:
        if not (isinstance(error, ModuleNotFoundError) and error.name == "kvikio"):
            logger.warning("KvikIO cannot be used, so reads go through pinned memory: %s", error)
        return None


class _CuFile:
    """KvikIO, made to show when it does not use GPUDirect Storage."""

    def __init__(self) -> None:
        self._kvikio = import_module("kvikio")
        self._defaults = import_module("kvikio.defaults")
        if not hasattr(self._defaults, "set"):
            raise ImportError(f"version {self._kvikio.__version__} is older than 25.04")
        self._driver = import_module("kvikio.cufile_driver")

    def read(self, extents: Sequence[Extent], memory: torch.Tensor, threads: int) -> list[Outcome]:
        outcomes: list[Outcome] = []
        reads: dict[int, Any] = {}
        files: dict[str, tuple[Any, ReadPath]] = {}
        try:
            # Under the threshold, KvikIO would take a read through host memory without a word.
            with _settings_lock, self._defaults.set("gds_threshold", 0):
                # Its pool starts with one thread. A larger one that the process chose is kept.
                if self._defaults.get("num_threads") < threads:
                    self._defaults.set("num_threads", threads)
                for number, extent in enumerate(extents):
                    try:
                        if extent.file not in files:
                            files[extent.file] = self._open(extent.file)
                        file, path = files[extent.file]
                        size = aligned(extent.length)
                        space = memory[extent.at : extent.at + size]
                        reads[number] = file.pread(space, size, extent.offset)
                        outcomes.append(path)
                    except (RuntimeError, OSError) as error:
                        outcomes.append(OSError(f"{extent.file}: {error}"))
            for number in list(reads):
                try:
                    extents[number].check(reads.pop(number).get(), None, None)
                except (RuntimeError, OSError) as error:
                    outcomes[number] = OSError(f"{extents[number].file}: {error}")
        finally:
            # Even after an interrupt, no read may write to a buffer that the caller has back.
            for future in reads.values():
                with suppress(RuntimeError, OSError):
                    future.get()
            for file, _ in files.values():
                file.close()
        return outcomes

    def _open(self, name: str) -> tuple[Any, ReadPath]:
        modes = self._kvikio.CompatMode
        if not self._defaults.is_compat_mode_preferred():
            try:
                # Left to itself, KvikIO hides that cuFile refused the file.
                with self._defaults.set("compat_mode", modes.OFF):
                    file = self._kvikio.CuFile(name, "r")
            except RuntimeError:
                pass
            else:
                return file, self._cufile_path()
        with self._defaults.set("compat_mode", modes.ON):
            return self._kvikio.CuFile(name, "r"), "cufile-compat"

    def _cufile_path(self) -> ReadPath:
        """cuFile does not say how it served a read, so `gds` is only where it had no choice."""
        if os.environ.get("CUFILE_FORCE_COMPAT_MODE", "").lower() == "true":
            return "cufile-compat"
        if not self._driver.get("allow_compat_mode"):
            return "gds"
        return "cufile" if self._driver.get("is_gds_available") else "cufile-compat"
