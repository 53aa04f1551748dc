"""Real modules that are not policies, and the rogue policy, which misbehaves on request."""

import atexit
import fcntl
import functools
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from wasmtime import wat2wasm

from harness import REPOSITORY, Proxy, Response, run_awning

# One folder for all builds, so that the SDK's dependencies are compiled once.
CARGO_ENV = {
    "CARGO_TARGET_DIR": str(REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target")),
}
BUILD_TIMEOUT = 1800
BUILT_INS = ["shade", "auto", "carousel", "stream", "lru", "lfu", "s3fifo", "keep"]
LRU = (REPOSITORY / "policies/built/lru.wasm").read_bytes()

# The rogue's `late` faults show only in a cache or a job of exactly this size.
LATE_MEMORY = "1MiB"
LATE_SAMPLES = 777


class Fault(NamedTuple):
    number: int
    kind: str
    reason: str


EVICTION_FAULTS = {
    "panic": Fault(1, "trap", "rogue panics on purpose"),
    "endless loop": Fault(2, "deadline", "in offer: it passed its deadline"),
    "endless allocation": Fault(3, "memory", "it passed its memory cap"),
    "deep recursion": Fault(4, "trap", "in offer: wasm trap"),
    "log flood": Fault(5, "log", "log lines in one call"),
    "absent victim": Fault(6, "answer", "victim 4000000, which is not cached"),
    "too few victims": Fault(7, "answer", "its victims free 0 bytes"),
}
SAMPLING_FAULTS = {
    "short plan": Fault(8, "answer", "but the job has"),
    "id out of range": Fault(9, "answer", "but the job's ids end at"),
    "NaN weight": Fault(10, "answer", "the weight NaN"),
    "score out of range": Fault(11, "answer", "the score 7"),
    "sampler's panic": Fault(12, "trap", "rogue panics on purpose"),
    "sampler's endless loop": Fault(13, "deadline", "in plan: it passed its deadline"),
}


def wat(text: str) -> bytes:
    return bytes(wat2wasm(text))


def importing(interface: str) -> bytes:
    return wat(f'(component (import "{interface}" (instance (export "f" (func)))))')


# Each with a part of the reason for which it is refused.
NOT_POLICIES = {
    "empty": (b"", "not WebAssembly"),
    "source code": (b"fn main() { evict() }\n", "not WebAssembly"),
    "only the magic": (LRU[:4], "cut short"),
    "cut in half": (LRU[: len(LRU) // 2], "cut short"),
    "last byte missing": (LRU[:-1], "cut short"),
    "core module": (wat('(module (func (export "offer")))'), "core WebAssembly module"),
    "later world": (LRU.replace(b"@1.0.0", b"@2.0.0"), '@2.0.0", but this proxy speaks'),
    "earlier world": (LRU.replace(b"@1.0.0", b"@0.9.0"), '@0.9.0", but this proxy speaks'),
    "files": (importing("wasi:filesystem/types@0.2.0"), 'imports "wasi:filesystem/types@0.2.0"'),
    "clock": (importing("wasi:clocks/wall-clock@0.2.0"), "may import only awning:policy/log"),
    "another log": (importing("awning:policy/log@1.0.0"), "does not fit the world"),
    "no exports": (wat("(component)"), "does not fit the world"),
    "a function missing": (LRU.replace(b"restore", b"restock"), "does not fit the world"),
    "neither half": (LRU.replace(b"/eviction@", b"/election@"), "neither eviction nor sampling"),
}


def build(crate: Path) -> Path:
    run = run_awning("policy", "build", crate, env=CARGO_ENV, timeout=BUILD_TIMEOUT)
    assert run.returncode == 0, run.stderr
    return Path(run.stdout.splitlines()[-1])


@functools.cache
def rogue() -> Path:
    """This process's own copy, since a build by another pytest worker rewrites the file."""
    crate = REPOSITORY / "proxy/tests/rogue"
    folder = tempfile.mkdtemp(prefix="awning-rogue-")
    atexit.register(shutil.rmtree, folder)
    with (crate / "Cargo.toml").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return Path(shutil.copy(build(crate), folder))


def upload_rogue(proxy: Proxy, fault: int = 0, late: bool = False, route: str = "") -> Response:
    target = f"/policy{route}?fault={fault}&late={late}"
    return proxy.admin("PUT", target, rogue().read_bytes())


def policy_of(proxy: Proxy) -> dict:
    return proxy.admin("GET", "/policy").ok().json()


def reason(response: Response) -> str:
    assert response.error == (400, "InvalidPolicy"), response
    return response.json()["error"]["message"]
