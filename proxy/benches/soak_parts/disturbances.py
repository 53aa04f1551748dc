"""What happens beside the load: changes of policy, and an origin that misbehaves."""

import itertools
import math
import random
from contextlib import suppress
from functools import partial

from harness import REPOSITORY, Client, Cut, Delay, Drop, FaultyOrigin, Proxy, Refuse, Stall
from harness.faults import Fault, Request
from soak_parts.record import SLOW, Record

PROBE = "probe"
# Each with the share of the origin's requests that it strikes.
FAULTS: list[tuple[Fault, float]] = [
    (Refuse(503, "SlowDown"), 0.5),
    (Cut(after=700), 0.3),
    (Drop(), 1),
    (Delay(0.5), 1),
    (Drop(commit=True), 0.3),
    (Refuse(500, "InternalError"), 1),
    (Stall(after=700), 0.02),
]


def swap_policies(proxy: Proxy, record: Record, period: float) -> None:
    rng, modules = random.Random(0), sorted((REPOSITORY / "policies/built").glob("*.wasm"))
    for step in itertools.cycle(["name", "upload", "shadow", "name", "rollback", "no shadow"]):
        if record.over.wait(period):
            return
        module = rng.choice(modules)
        match step:
            case "name":
                proxy.set_policy(module.stem)
            case "upload":
                proxy.admin("PUT", "/policy", module.read_bytes()).ok()
            case "rollback":
                proxy.admin("POST", "/policy/rollback").ok()
            case "shadow":
                proxy.admin("PUT", "/policy/shadow", {"name": module.stem}).ok()
            case "no shadow":
                proxy.admin("DELETE", "/policy/shadow").ok()
        record.count("shadow changes" if "shadow" in step else "swaps")


def probe_origin(origin: FaultyOrigin, bucket: str, record: Record) -> None:
    """Notes when the origin is slow of itself, as it is on a machine that has other work."""
    client = Client(origin.url, origin.keys, timeout=600)
    while not record.over.wait(1):
        record.probing_since = record.now()
        with suppress(OSError):  # The relay gave up on the origin, after a long wait.
            client.head(bucket, PROBE)
        if (waited := record.now() - record.probing_since) > SLOW:
            record.slow_until = record.now()
            record.count("seconds in which the origin was slow", round(waited))
        record.probing_since = math.inf


def strikes(share: float, request: Request) -> bool:
    return request.key != PROBE and random.random() < share


def break_origin(origin: FaultyOrigin, record: Record, period: float) -> None:
    """The last fifth of each period has a fault."""
    for fault, share in itertools.cycle(FAULTS):
        if record.over.wait(period * 0.8):
            return
        record.faulty_until = math.inf
        origin.inject(fault, when=partial(strikes, share))
        record.count("origin faults")
        record.over.wait(period * 0.2)
        origin.heal()
        origin.requests.clear()
        record.faulty_until = record.now()
