"""A run's place in its epochs, which `DataLoader` and `Sampler` share.

Ranks in step have consumed a prefix of the epoch's plan, so one number says where all of them
are. Each rank keeps the whole plan, and a checkpoint holds it too: that is what lets a run go on
exactly, with any number of ranks and whatever the proxy has forgotten.
"""

import json
import operator
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ._errors import AwningError
from ._index import slug
from ._job import Job
from ._log import announce, logger
from ._ranks import Ranks
from ._reporter import Reporter

_STATE_VERSION = 1
_PLAN_IS_GONE = ("PlanConflict", "PlanDropped")


@dataclass(frozen=True)
class Draws:
    """An epoch's whole plan."""

    ids: torch.Tensor
    weights: torch.Tensor
    policy: str


@dataclass(frozen=True)
class Position:
    """`consumed` draws into an epoch. `draws` is `None` where none are needed or known yet."""

    epoch: int
    consumed: int = 0
    draws: Draws | None = None


class Schedule:
    """Opens the job, and takes it from epoch to epoch."""

    def __init__(
        self,
        index: Job,
        settings: Mapping[str, Any],
        name: str | None,
        run: str | None,
        rank: int | None,
        world: int | None,
    ) -> None:
        Ranks.find(rank, world)
        self.position = Position(0)
        self._index = index
        self._settings = settings
        self._given_name = self._name = name
        self._run = run
        self._given_place = (rank, world)
        self._reporter: Reporter | None = None
        self._job: Job | None = None
        self._restores = 0
        self._places: list[dict[str, Any]] | None = None
        self._seen = torch.zeros(len(index), dtype=torch.bool)
        self._begun = False  # A pass has used `position`, so the next one takes the next epoch.
        self._ended = False
        self._loaded = False
        self._partial = False  # The plan leaves samples out.
        self._warn_if_silent = settings["sampling"] == "policy"

    @property
    def ranks(self) -> Ranks:
        """Looked up late, since frameworks start the process group after loaders are made."""
        return Ranks.find(*self._given_place)

    @property
    def job(self) -> Job:
        if self._job is None:
            raise RuntimeError("no epoch has begun")
        return self._job

    @property
    def epoch(self) -> int:
        return self.position.epoch + self._ended

    def set_epoch(self, epoch: int) -> None:
        if operator.index(epoch) < 0:
            raise ValueError(f"an epoch is not negative: {epoch}")
        if not (self._loaded and epoch == self.position.epoch):
            self.position = Position(operator.index(epoch))
        self._begun = self._ended = False

    def begin(self) -> Position:
        """Start a pass. Where there is a process group, every rank must call this."""
        if self._begun:
            self.position = Position(self.position.epoch + 1)
        self._begun = self._ended = self._loaded = False
        if self.position.consumed < len(self._index):
            ranks = self.ranks
            if self._reporter:
                self._reporter.flush()
            # Every rank's reports are in before the plan is made.
            self._places = ranks.meet(self._machine(ranks))
            self._join(ranks)
            draws = self.position.draws or self._whole_plan()
            self.position = Position(self.position.epoch, self.position.consumed, draws)
            self._take_stock(draws, ranks)
        self._begun = True
        return self.position

    def end(self) -> None:
        """Finish a pass that has handed out all its draws."""
        if self._warn_if_silent and self._partial:
            self._warn_if_silent = False
            logger.warning(
                "job %s left samples out of an epoch in which no loss was reported; "
                'for validation, pass sampling="uniform"',
                self._name,
            )
        self.position = Position(self.position.epoch, len(self._index))
        self._ended = True
        if self._reporter:
            self._reporter.flush()

    def report(self, ids: torch.Tensor, losses: torch.Tensor) -> None:
        if self._reporter is None:
            raise RuntimeError("there is nothing to report on before an epoch has begun")
        self._warn_if_silent = False
        self._reporter.submit(ids, losses)

    def repair(self) -> None:
        """If the proxy may have restarted, give it back the plan and the place, for prefetch."""
        if self._job and self._restores != self._job._restores and self.position.draws:
            self._restores = self._job._restores
            try:
                self._request_share(self._job)
            except AwningError as error:
                if error.code not in _PLAN_IS_GONE:
                    raise
                logger.warning("the rest of this epoch goes without prefetch: %s", error)

    def state_dict(self, position: Position) -> dict[str, Any]:
        draws = position.draws if position.consumed < len(self._index) else None
        return {
            "version": _STATE_VERSION,
            "job": self._name,
            "run": self._run,
            "fingerprint": self._index.fingerprint,
            "epoch": position.epoch,
            "consumed": position.consumed,
            "plan": draws and dict(vars(draws)),
            "seen": self._seen.clone(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or state.get("version") != _STATE_VERSION:
            raise ValueError("this is not a state_dict that this version of awning can load")
        if state["fingerprint"] != self._index.fingerprint:
            raise AwningError(
                f"the checkpoint was made on other samples ({len(state['seen']):,} then, "
                f"{len(self._index):,} now), so its ids would mean other samples. Give the dataset "
                "the old keys= or manifest=, or call set_epoch in place of load_state_dict",
                "FingerprintMismatch",
            )
        plan = state["plan"]
        draws = plan and Draws(plan["ids"].cpu(), plan["weights"].cpu(), plan["policy"])
        self.position = Position(state["epoch"], state["consumed"], draws)
        self._name = self._given_name or state["job"]
        self._run = state["run"] or self._run
        self._seen = state["seen"].to("cpu", copy=True)
        self._job = self._reporter = None
        self._begun = self._ended = state["consumed"] >= len(self._index)
        self._loaded = True

    def _machine(self, ranks: Ranks) -> str | None:
        """This rank's node of a cluster. Asked for each epoch: a new pod has a new address."""
        if self._index.machine and self._job and ranks.connected:
            self._job._register()
            return self._job.machine or self._index.machine
        return self._index.machine

    def _join(self, ranks: Ranks) -> None:
        """Take up the job in which the first rank has settled this epoch's plan."""
        if ranks.world > 1 and not ranks.connected and self._run is None:
            raise ValueError(
                "without torch.distributed the ranks cannot agree on a job: "
                "pass all of them the same run=, a string that is new for each run"
            )
        name, run = ranks.lead(self._settle)
        if self._job is None or run != self._run:
            self._name, self._run, self._restores = name, run, 0
            self._job = self._handle(name, run)
            self._reporter = Reporter(self._job)

    def _settle(self) -> tuple[str, str]:
        """Have the proxy hold the job and this epoch's plan. Returns the job's name and run."""
        run = self._run or secrets.token_hex(6)
        name = self._name or f"{slug(self._index._samples.source)}-{run}"
        job = self._job
        while True:
            if job is None:
                job = self._handle(name, run)
                job._register()
            try:
                self._request_share(job)
            except AwningError as error:
                if error.code not in _PLAN_IS_GONE:
                    raise
                logger.warning("job %s has gone on past this point; starting it afresh", name)
                job, run = None, f"{run}+"
            else:
                return name, run

    def _handle(self, name: str, run: str) -> Job:
        index = self._index
        # To the proxy, other settings or samples make another run, which starts afresh.
        identity = json.dumps([run, self._settings, index.fingerprint], sort_keys=True)
        return Job(index._transport, name, index._samples, {**self._settings, "run": identity})

    def _request_share(self, job: Job) -> None:
        """Make or install the plan, saying how many ranks will read it and from where."""
        epoch, draws, ranks = self.position.epoch, self.position.draws, self.ranks
        share = {"rank": ranks.rank, "world": ranks.world, "start": self.position.consumed}
        if draws is None:
            job.plan(epoch, places=self._places, **share)
            return
        weights = None if bool((draws.weights == 1).all()) else draws.weights
        try:
            job.install_plan(epoch, draws.ids, weights, **share)
        except AwningError as error:
            if error.code != "TooLarge":
                raise
            logger.warning("the rest of this epoch may go without prefetch: %s", error)

    def _whole_plan(self) -> Draws:
        plan = self.job.plan(self.position.epoch)
        ids = torch.frombuffer(plan.ids, dtype=torch.int32).clone()
        return Draws(ids, torch.frombuffer(plan.weights, dtype=torch.float32).clone(), plan.policy)

    def _take_stock(self, draws: Draws, ranks: Ranks) -> None:
        drawn = torch.zeros_like(self._seen)
        drawn[draws.ids] = True
        self._seen |= drawn
        total, distinct, seen = len(drawn), int(drawn.sum()), int(self._seen.sum())
        self._partial = distinct < total
        if ranks.rank != 0:
            return
        resumed = f", resumed at draw {self.position.consumed:,}" if self.position.consumed else ""
        announce(
            f"job {self._name}, epoch {self.position.epoch}: {draws.policy} draws "
            f"{distinct / total:.1%} of {total:,} samples; {seen / total:.1%} so far{resumed}"
        )
