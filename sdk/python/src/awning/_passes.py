"""A loader's passes: steps from the schedule, batches from PyTorch's workers, losses back."""

import time
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

import torch
import torch.utils.data

from ._batch import Batch, Kept, Ledger
from ._batching import Batching, Cut
from ._job import is_lost
from ._order import Cursor, Draws, Position
from ._run import no_counts
from ._schedule import Schedule
from ._skips import Skips
from ._workers import Failure, Loaded, Reader, Request, Requests, start_worker, unchanged

# How many samples are tried as a filler before any has been read.
_FILLER_TRIES = 64


class Passes:
    """Nothing here refers back to a loader, so the workers end as soon as the last one is gone."""

    def __init__(
        self,
        schedule: Schedule,
        batching: Batching,
        reader: Reader,
        skips: Skips,
        options: Mapping[str, Any],
    ) -> None:
        self.schedule = schedule
        self.skips = skips
        self.reader = reader
        self.batching = batching
        self._ledger = Ledger()
        self._number = 0
        self._readable = torch.arange(0)  # The latest batch that had any sample.
        self._requests = Requests()
        self._running: Any = None
        self.workers = torch.utils.data.DataLoader(
            reader, batch_size=None, sampler=self._requests, collate_fn=unchanged, **options
        )
        self.set_worker_option("worker_init_fn", self.workers.worker_init_fn)

    def __len__(self) -> int:
        return self.schedule.order.count(self.batching, self.schedule.ranks)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": None}

    def set_worker_option(self, name: str, value: Any) -> None:
        if name == "worker_init_fn":
            value = partial(start_worker, value)
        setattr(self.workers, name, value)

    def batches(self, skip: int = 0, every_step: bool = False) -> Iterator[Batch]:
        """A pass. It leaves out the first `skip` steps, unless a checkpoint gave its place.

        With `every_step`, even a lone rank gets a filler for a batch whose samples all failed.
        """
        this_pass = self._number = self._number + 1
        asked, self.schedule.waited = time.perf_counter(), 0.0
        for start in self._stretches(skip):
            steps: deque[tuple[Draws, Cut]] = deque()
            self._requests.this_pass = _requests(self.schedule, self.batching, steps)
            for loaded in self._start_workers():
                batch = self._make_batch(start, loaded, *steps.popleft(), every_step)
                if batch is None:
                    continue
                self._ledger.hand_out(batch)
                self.schedule.waited += time.perf_counter() - asked
                yield batch
                asked = time.perf_counter()
                if this_pass != self._number:
                    raise RuntimeError("close or a later pass over this loader has ended this one")

    def indices(self) -> Iterator[list[int]]:
        """A whole epoch's batches of indices, for a loader of PyTorch's to read."""
        self._number += 1
        self.schedule.waited = None
        for start in self.schedule.stretches():
            if start.consumed:
                raise RuntimeError(
                    "this loader goes on from its checkpoint by itself. Iterate over it, or pass "
                    "it through accelerator.prepare before skip_first_batches"
                )
            for _, indices in _requests(self.schedule, self.batching, deque(maxlen=0)):
                yield indices

    def report(self, losses: torch.Tensor, kept: Kept | None = None) -> torch.Tensor:
        return self._ledger.only_open_batch().report(losses, kept)

    def stats(self) -> dict[str, Any]:
        run = self.schedule.run
        counts = run.counts_since(self.schedule.totals_at_start) if run else no_counts()
        return counts | {"wait_seconds": self.schedule.waited or 0.0}

    def state_dict(self, after: Batch | None = None) -> dict[str, Any]:
        return self.schedule.state_dict(self.schedule.position if after is None else after._end)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.schedule.load_state_dict(state)
        self._number += 1
        self._ledger = Ledger()
        if self.reader.layout is not self.schedule.layout:
            self.reader.layout = self.schedule.layout
            self._end_workers()

    def close(self) -> None:
        self._number += 1
        self._end_workers()
        self.schedule.close()

    def _stretches(self, skip: int) -> Iterator[Position]:
        schedule = self.schedule
        if schedule.is_resuming:
            skip = 0
        is_whole = not (skip or schedule.is_resuming) and schedule.ranks.world == 1
        self._ledger.begin_pass()
        for number, start in enumerate(schedule.stretches()):
            total = schedule.order.total(start.plan)
            if number == 0:
                self.skips.begin_pass(total // schedule.ranks.world)
            skipped = enumerate(islice(schedule.cuts(self.batching), skip), 1)
            for count, cut in deque(skipped, maxlen=1):
                skip -= count
                start = schedule.leap(total if cut.last else cut.consumed)
            yield start
        self.skips.end_pass(is_whole)

    def _start_workers(self) -> Iterator[Loaded | Failure]:
        running: Iterator[Loaded | Failure] = iter(self.workers)
        self._running = weakref.ref(running)
        return running

    def _end_workers(self) -> None:
        """PyTorch ends workers when their iterator is collected, but a caller may hold the pass."""
        for running in (self._running and self._running(), self.workers._iterator):
            if hasattr(running, "_shutdown_workers"):
                running._shutdown_workers()  # type: ignore[union-attr]
        self._running = self.workers._iterator = None

    def _make_batch(
        self, start: Position, result: Loaded | Failure, draws: Draws, cut: Cut, every_step: bool
    ) -> Batch | None:
        """The step's batch, or `None` if no sample is left of it and no rank waits for this one."""
        schedule = self.schedule
        loaded = self._recover(result, draws) if isinstance(result, Failure) else result
        schedule.repair()
        end = schedule.position = schedule.position_at(cut.consumed, start, cut.last)
        self.skips.count(cut.own, loaded.skipped.values() if cut.own else ())
        if loaded.skipped:
            kept = [place for place in range(len(draws.ids)) if place not in loaded.skipped]
            draws = Draws(draws.ids[kept], draws.weights[kept])
        if draws.ids.numel():
            self._readable = draws.ids
            return Batch(schedule, loaded.data, draws, cut.own == 0, loaded.blanks, end)
        if not (every_step or (self.batching.pad and schedule.has_peers)):
            return None
        index, loaded = self._read_filler()
        return Batch(schedule, loaded.data, _filler(index), True, loaded.blanks, end)

    def _read_filler(self) -> tuple[int, Loaded]:
        total = self.schedule.layout.total
        spread = range(0, total, max(1, total // _FILLER_TRIES))
        for index in [*self._readable[:1].tolist(), *spread]:
            loaded = self._load_here([index])
            if not loaded.skipped:
                return index, loaded
        raise loaded.skipped[0]

    def _recover(self, failure: Failure, draws: Draws) -> Loaded:
        """Read a batch again here, where a job that the proxy has lost can be restored."""
        if is_lost(failure.error):
            return self._load_here(draws.ids.tolist())
        if failure.error.__traceback__ is None:
            raise failure.error from RuntimeError(f"in a worker process:\n{failure.trace}")
        raise failure.error

    def _load_here(self, indices: list[int]) -> Loaded:
        run = self.schedule.run
        assert run is not None
        return run.call(lambda: self.reader.load((run.identities, indices)))


def _requests(
    schedule: Schedule, batching: Batching, steps: deque[tuple[Draws, Cut]]
) -> Iterator[Request]:
    """What the workers read. Each step goes into `steps`, to meet its batch when that comes."""
    assert schedule.run is not None
    jobs, share, latest = schedule.run.identities, Cursor(schedule.share()), 0
    for cut in schedule.cuts(batching):
        draws = share.take(cut.own) if cut.own else _filler(latest)
        indices = draws.ids.tolist()
        latest = indices[-1]
        steps.append((draws, cut))
        yield jobs, indices


def _filler(index: int) -> Draws:
    return Draws(torch.tensor([index]), torch.zeros(1))
