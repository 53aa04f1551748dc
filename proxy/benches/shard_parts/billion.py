"""A token job of a billion samples: its start, its memory, its checkpoint and its resumption."""

import io
import time
from dataclasses import dataclass
from itertools import islice

import torch

import awning
from harness import MIB, Proxy
from harness.cloud import MadeUp, cloud_origin

from . import tables
from .corpus import BUCKET
from .processes import in_a_new_process
from .setting import Setting

FILES = 1000
LENGTH = 2048
SAMPLE_BYTES = 2 * LENGTH
BATCH = 240
RESUMED_RANKS = 3
# The steps after the checkpoint, over which the two runs are compared.
COMPARED_STEPS = 50


@dataclass(frozen=True)
class FirstRun:
    first_batch: float
    checkpoint: bytes
    before: list[int]
    """The ids that it drew before the checkpoint."""
    after: list[int]


def run(setting: Setting, samples: int, steps: int) -> None:
    per_file = samples // FILES
    files = [MadeUp(f"corpus/{number:04}.bin", per_file * SAMPLE_BYTES) for number in range(FILES)]
    with cloud_origin({file.key: file for file in files}, setting.limits) as origin:
        with Proxy(origin, memory="256MiB") as proxy:
            first = in_a_new_process(first_run, proxy.url, files, steps)
            peak = proxy.resident_peak()
        with Proxy(origin, memory="256MiB") as proxy:
            seconds, resumed = in_a_new_process(resume, proxy.url, files, first.checkpoint)
            resumed_peak = proxy.resident_peak()
    same = sum(mine == other for mine, other in zip(resumed, first.after, strict=True))
    drawn = first.before + resumed
    terabytes = sum(file.size for file in files) / 1e12
    title = f"A job of {per_file * FILES:,} token samples ({terabytes:.1f} TB), with 256 MiB"
    tables.begin(title, ["Measure"], ["Result"])
    tables.row("First batch, s", f"{first.first_batch:.2f}")
    tables.row("The proxy's peak memory, MiB", f"{peak / MIB:.0f}")
    size = f"{len(first.checkpoint) / MIB:.2f}"
    tables.row(f"The checkpoint after {len(first.before):,} draws, MiB", size)
    tables.row(f"First batch on a new proxy and {RESUMED_RANKS} ranks, s", f"{seconds:.2f}")
    tables.row("That proxy's peak memory, MiB", f"{resumed_peak / MIB:.0f}")
    tables.row("Resumed draws that equal the unbroken run's", f"{same:,} of {len(resumed):,}")
    tables.row("Samples drawn twice", len(drawn) - len(set(drawn)))


def make_loader(endpoint: str, rank: int, world: int) -> awning.DataLoader:
    client = awning.Client(endpoint)
    dataset = awning.TokenDataset(f"s3://{BUCKET}/corpus", LENGTH, dtype="uint16", client=client)
    return awning.DataLoader(
        dataset,
        BATCH // world,
        sampling="stream",
        job="billion",
        run=f"on-{world}-ranks",
        rank=rank,
        world=world,
        collate_fn=list,
    )


def checked_ids(batch: awning.Batch, files: list[MadeUp]) -> list[int]:
    """A batch's ids, once its tokens have been compared with the origin's."""
    ids: list[int] = batch.ids.tolist()
    for sample, tokens in zip(ids, batch.data, strict=True):
        file, start = divmod(sample * SAMPLE_BYTES, files[0].size)
        if tokens.tobytes() != files[file].read(start, start + SAMPLE_BYTES):
            raise RuntimeError(f"sample {sample} has the wrong tokens")
    return ids


def first_run(endpoint: str, files: list[MadeUp], steps: int) -> FirstRun:
    began = time.monotonic()
    with make_loader(endpoint, 0, 1) as loader:
        batches = loader.batches()
        before = checked_ids(next(batches), files)
        first_batch = time.monotonic() - began
        for batch in islice(batches, steps - 1):
            before += checked_ids(batch, files)
        checkpoint = io.BytesIO()
        torch.save(loader.state_dict(), checkpoint)
        after = []
        for batch in islice(batches, COMPARED_STEPS):
            after += checked_ids(batch, files)
    return FirstRun(first_batch, checkpoint.getvalue(), before, after)


def resume(endpoint: str, files: list[MadeUp], checkpoint: bytes) -> tuple[float, list[int]]:
    """The seconds until every rank has a batch, and the ranks' draws in the order of the plan."""
    began = time.monotonic()
    loaders = [make_loader(endpoint, rank, RESUMED_RANKS) for rank in range(RESUMED_RANKS)]
    for loader in loaders:
        loader.load_state_dict(torch.load(io.BytesIO(checkpoint)))
    passes = [loader.batches() for loader in loaders]
    drawn: list[int] = []
    for step in range(COMPARED_STEPS):
        shares = [checked_ids(next(batches), files) for batches in passes]
        if step == 0:
            seconds = time.monotonic() - began
        drawn += [sample for turn in zip(*shares, strict=True) for sample in turn]
    return seconds, drawn
