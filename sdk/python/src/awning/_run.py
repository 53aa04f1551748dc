"""One loader's jobs on the proxy, a job for each part of its dataset."""

import json
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ._backoff import Backoff
from ._errors import AwningError
from ._job import Job, is_lost
from ._layout import Layout

T = TypeVar("T")

Counts = dict[str, Any]
"""`reads` by source, `origin_bytes` and `origin_requests`."""

_SOURCES = ("hit", "disk", "peer", "prefetched", "miss")


class Run:
    """Ranks that give the same `name` and `token` share the jobs."""

    def __init__(
        self, layout: Layout, name: str, token: str, settings: Sequence[Mapping[str, Any]]
    ) -> None:
        self.token = token
        self.jobs: list[Job] = []
        self._layout = layout
        for number, (part, own) in enumerate(zip(layout.parts, settings, strict=True)):
            index = part.index
            # To the proxy, other settings or samples make another run, which starts afresh.
            identity = json.dumps([token, own, index.fingerprint], sort_keys=True)
            job = name if len(layout.parts) == 1 else f"{name}-part-{number}"
            self.jobs.append(Job(index._transport, job, index._samples, {**own, "run": identity}))
        self.identities = [job._identity() for job in self.jobs]

    @property
    def restores(self) -> int:
        """Grows whenever a proxy may have lost track of how far the ranks have read."""
        return sum(job._restores for job in self.jobs)

    def register(self) -> None:
        for job in self.jobs:
            job._register()

    def call(self, request: Callable[[], T]) -> T:
        """Make `request` of the jobs, registering again those that the proxy has lost."""
        backoff = Backoff(self.jobs[0]._transport.timeout)
        while True:
            for job in self.jobs:
                job._call(job._touch)
            try:
                return request()
            except AwningError as error:
                if not is_lost(error) or not backoff.wait():
                    raise

    def report(self, batches: list[dict[str, list[Any]]]) -> None:
        """Give each job the losses of its own samples, from minibatches of indices."""
        by_part: dict[int, list[dict[str, list[Any]]]] = {}
        for batch in batches:
            for part, places, ids, _ in self._layout.split(batch["ids"]):
                losses = batch["losses"]
                if len(places) < len(losses):
                    losses = [losses[place] for place in places]
                by_part.setdefault(part, []).append({"ids": ids, "losses": losses})
        for part, theirs in by_part.items():
            if self.jobs[part]._scored:
                self.jobs[part]._report(theirs)

    def totals(self) -> list[Counts | None]:
        """Each job's counts since it began, where its proxy gives them."""
        return [job._transport.post_once("/stats", {"job": job.name}) for job in self.jobs]

    def counts_since(self, before: Sequence[Counts | None]) -> Counts:
        counts = no_counts()
        for then, now in zip(before, self.totals(), strict=True):
            if now is None:
                continue
            if then is None or sum(now["reads"].values()) < sum(then["reads"].values()):
                then = no_counts()  # A proxy that restarts counts from nothing.
            for source in _SOURCES:
                counts["reads"][source] += max(0, now["reads"][source] - then["reads"][source])
            for name in ("origin_bytes", "origin_requests"):
                counts[name] += max(0, now[name] - then[name])
        return counts

    def close(self) -> None:
        for job in self.jobs:
            job._transport.post_once("/close", {"job": job.name})


class Closer:
    """Closes a run when asked, or else when it is collected itself or the script ends.

    A copy, made by fork or by pickle, leaves the run open.
    """

    def __init__(self) -> None:
        self._open_runs: dict[int, Run] = {}  # By the process that opened it.
        weakref.finalize(self, _close_own, self._open_runs)

    def watch(self, run: Run) -> None:
        self._open_runs[os.getpid()] = run

    def close(self) -> None:
        _close_own(self._open_runs)

    def __reduce__(self) -> tuple[type["Closer"], tuple[()]]:
        return (Closer, ())


def _close_own(open_runs: dict[int, Run]) -> None:
    if run := open_runs.pop(os.getpid(), None):
        run.close()


def no_counts() -> Counts:
    return {"reads": dict.fromkeys(_SOURCES, 0), "origin_bytes": 0, "origin_requests": 0}
