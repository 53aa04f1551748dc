"""A run's place in its epochs, which `DataLoader` and `Sampler` share.

Ranks in step have consumed a prefix of the epoch, so one number says where all of them are. A
checkpoint holds the epoch's plan too: that is what lets a run go on exactly, with any number of
ranks and whatever the proxy has forgotten.
"""

import operator
import secrets
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from ._batching import Batching, Cut
from ._choice import Choice
from ._coverage import Coverage
from ._datasets import Dataset
from ._errors import AwningError
from ._index import slug
from ._layout import Layout
from ._log import announce, logger
from ._order import PLAN_IS_GONE, Draws, Order, Position
from ._own_order import OwnOrder
from ._proxy_order import ProxyOrder
from ._ranks import Ranks
from ._reporter import Reporter
from ._run import Closer, Counts, Run

# Version 1 had the same keys, which `torch.distributed.checkpoint` relies on to load it.
_STATE_VERSION = 2
_HOW_TO_VALIDATE = 'for validation, pass sampling="uniform", or "stream" on shards'


class Schedule:
    """Opens the jobs, and takes them from epoch to epoch."""

    def __init__(
        self,
        dataset: Any,
        choice: Choice,
        name: str | None,
        token: str | None,
        rank: int | None,
        world: int | None,
    ) -> None:
        Ranks.find(rank, world)
        self.position = self.start = Position(0)
        self.given_place = (rank, world)
        self.run: Run | None = None
        self.totals_at_start: Sequence[Counts | None] = ()
        self.waited: float | None = None  # For data in this pass, in seconds, where that is known.
        self._choice = choice
        self._given_name = self._name = name
        self._token = token
        self._reporter: Reporter | None = None
        self._restores = 0
        self._closer = Closer()
        self._begun = False  # A pass has used `position`, so the next one takes the next epoch.
        self._ended = False
        self._loaded = False
        self._may_be_validation = False
        self._warn_if_silent = bool(choice.settings and choice.settings["sampling"] == "policy")
        self._lay_out(dataset)

    def _lay_out(self, dataset: Any) -> None:
        self.layout = Layout(dataset)
        self._coverage = Coverage(self.layout)
        self.order: Order
        if self._choice.settings is not None:
            self.order = ProxyOrder(self.layout, self._choice.settings)
            return
        self.order = OwnOrder(self.layout, self._choice.batches, self._choice.batch_size)
        if self.layout.mixed:
            logger.warning("with sampler= or shuffle=False, the weights of a Mix have no effect")

    @property
    def ranks(self) -> Ranks:
        """Looked up late, since frameworks start the process group after loaders are made."""
        return Ranks(0, 1) if self._is_apart else Ranks.find(*self.given_place)

    @property
    def epoch(self) -> int:
        return self.position.epoch + self._ended

    @property
    def is_resuming(self) -> bool:
        """Whether the next pass goes on from a checkpoint in mid-epoch."""
        return not self._begun and self.position.consumed > 0

    @property
    def has_peers(self) -> bool:
        """Whether other ranks take their steps along with this one."""
        return Ranks.find(*self.given_place).world > 1

    @property
    def _is_apart(self) -> bool:
        """Whether this rank has a sampler of its own, and no way to learn the others' orders."""
        ranks = Ranks.find(*self.given_place)
        return self._choice.batches is not None and ranks.world > 1 and not ranks.connected

    def set_epoch(self, epoch: int) -> None:
        if operator.index(epoch) < 0:
            raise ValueError(f"an epoch is not negative: {epoch}")
        if not (self._loaded and epoch == self.position.epoch):
            self.position = Position(operator.index(epoch))
        self._begun = self._ended = False
        batches = self._choice.batches
        for sampler in (batches, getattr(batches, "sampler", None)):
            if sampler is not None and hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)

    def stretches(self) -> Iterator[Position]:
        """A pass: where each of its stretches starts. Only a caller's long order has several.

        Where there is a process group, every rank must take each.
        """
        if self._begun:
            self.position = Position(self.position.epoch + 1)
        self._begun = self._ended = self._loaded = False
        if self.position.finished:
            self.start = self.position
        else:
            self._begin_stretch()
            self._take_stock()
        self._begun = True
        while self.start.plan:
            yield self.start
            if not self.order.goes_on(self.start.plan):
                break
            self.position = self.position_at(0, self.start, last=True)
            self._begin_stretch()
        self._end()

    def _begin_stretch(self) -> None:
        ranks = self.ranks
        self.flush()
        # Every rank's reports are in before the plan is made.
        places = ranks.meet(self._machine(ranks))
        start = self.order.prepare(self.position, ranks)
        self.start = self.position = replace(start, plan=self._join(start, ranks, places))

    def leap(self, consumed: int) -> Position:
        """Have the pass that has just begun start further on."""
        self.start = self.position = replace(self.start, consumed=consumed)
        if self.run:
            self.order.follow(self.run, self.start, consumed, self.ranks)
        return self.start

    def cuts(self, batching: Batching) -> Iterator[Cut]:
        return self.order.cuts(self.start, batching, self.ranks)

    def share(self) -> Iterator[Draws]:
        assert self.run is not None
        return self.order.share(self.run, self.start, self.ranks)

    def position_at(self, consumed: int, start: Position, last: bool = False) -> Position:
        """The place after `consumed` draws of the pass that began at `start`."""
        if start.plan is None:
            return start
        total = self.order.total(start.plan)
        if not last and consumed < total:
            return Position(start.epoch, consumed, start.plan)
        if self.order.goes_on(start.plan):
            return Position(start.epoch, total, start.plan)
        return Position(start.epoch, max(1, total))

    def _end(self) -> None:
        """Finish a pass that has handed out all its draws."""
        if self._warn_if_silent and self._coverage.is_partial:
            self._warn_if_silent = False
            logger.warning(
                "job %s left samples out of an epoch in which no loss was reported; %s",
                self._name,
                _HOW_TO_VALIDATE,
            )
        self._warn_of_validation()
        wait = "" if self.waited is None else f"{self.waited:.1f} s of waiting for data"
        facts = "; ".join(filter(None, [self._coverage.repeats, wait]))
        if facts and self.start.plan and self.ranks.rank == 0:
            announce(f"job {self._name}, epoch {self.start.epoch} ended: {facts}")
        self.position = self.position_at(0, self.start, last=True)
        self._ended = True
        self.flush()

    def report(self, ids: torch.Tensor, losses: torch.Tensor) -> None:
        if self._reporter is None:
            raise RuntimeError("there is nothing to report on before an epoch has begun")
        self._warn_if_silent = False
        self._reporter.submit(ids, losses)

    def flush(self) -> None:
        if self._reporter:
            self._reporter.flush()

    def close(self) -> None:
        """Send the last reports, and tell the proxy that the jobs are closed."""
        try:
            self.flush()
        finally:
            self._closer.close()

    def repair(self) -> None:
        """If the proxy may have restarted, give it back the plan and the place, for prefetch."""
        if self.run and self.position.plan and self._restores != self.run.restores:
            self._restores = self.run.restores
            self.order.follow(self.run, self.start, self.position.consumed, self.ranks)

    def state_dict(self, position: Position) -> dict[str, Any]:
        saved = self.order.save(position.plan)
        return {
            "version": _STATE_VERSION,
            "job": self._name,
            "run": self._token,
            "fingerprint": self.layout.fingerprint,
            "epoch": position.epoch,
            "consumed": position.consumed,
            # `torch.distributed.checkpoint` takes a tuple as one value. Of a dictionary it would
            # load only the keys that the state of a new loader has.
            "plan": saved and (saved,),
            "seen": self._coverage.seen.clone(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or state.get("version") not in (1, _STATE_VERSION):
            raise ValueError("this is not a state_dict that this version of awning can load")
        if state["fingerprint"] != self.layout.fingerprint and not self._revert(state):
            then = f"{len(state['seen']):,} then, " if len(state["seen"]) else ""
            raise AwningError(
                f"the checkpoint was made on other samples ({then}{self.layout.total:,} now), so "
                "its ids would mean other samples. Give the dataset the old keys= or manifest=, "
                "split it with the old seed, or call set_epoch in place of load_state_dict",
                "FingerprintMismatch",
            )
        saved = state["plan"]
        if saved and state["version"] == 1:
            saved = ({"laps": [[saved]], "interleaving": None},)
        plan = self.order.restore(saved and saved[0])
        self.position = self.start = Position(state["epoch"], state["consumed"], plan)
        self._name = self._given_name or state["job"]
        self._token = state["run"] or self._token
        if len(state["seen"]) == len(self._coverage.seen):
            self._coverage.seen = state["seen"].to("cpu", copy=True)
        self.run = self._reporter = None
        self._begun = self._ended = self.position.finished
        self._loaded = True

    def _revert(self, state: Mapping[str, Any]) -> bool:
        """Go back to the first release's rules of indexing, if the checkpoint was made by them."""
        dataset = self.layout.dataset
        if not isinstance(dataset, Dataset) or not dataset._revert(state["fingerprint"]):
            return False
        self._lay_out(dataset)
        return True

    def _machine(self, ranks: Ranks) -> str | None:
        """This rank's node of a cluster. Asked for each epoch: a new pod has a new address."""
        index = self.layout.parts[0].index
        if index.machine and self.run and ranks.connected:
            self.run.jobs[0]._register()
            return self.run.jobs[0].machine or index.machine
        return index.machine

    def _join(self, start: Position, ranks: Ranks, places: Any) -> Any:
        """Take up the jobs in which the first rank has settled this epoch's plan, and return it."""
        if ranks.world > 1 and not ranks.connected and self._token is None:
            raise ValueError(
                "without torch.distributed the ranks cannot agree on a job: "
                "pass all of them the same run=, a string that is new for each run"
            )
        plan = None

        def settle() -> tuple[str, str, str, list[int] | None, list[str | None]]:
            nonlocal plan
            plan = self._settle(start, ranks, places)
            assert self._name is not None
            assert self._token is not None
            shape = self.layout.fingerprint, self.order.interleaving()
            return self._name, self._token, *shape, self.order.digests(plan)

        name, token, fingerprint, interleaving, digests = ranks.lead(settle)
        if fingerprint != self.layout.fingerprint:
            raise AwningError(
                f"rank {ranks.rank} has other samples than rank 0. "
                "Give random_split a generator with the same seed on every rank",
                "FingerprintMismatch",
            )
        if interleaving != self.order.interleaving():
            raise ValueError(
                f"rank {ranks.rank} has another seed or other weights of a Mix than rank 0. "
                "Give every rank the same; the loader deals one order to them all"
            )
        if plan is not None:
            return plan
        run = self.run if self.run and token == self._token else self._new_run(name, token)
        self._adopt(run, name)
        plan = self.order.fetch(run, start, ranks)
        pairs = zip(self.order.digests(plan), digests, strict=False)
        if any(own and first and own != first for own, first in pairs):
            raise AwningError(
                f"rank {ranks.rank} was given another plan than rank 0, so the epoch would repeat "
                "some samples and miss others. All ranks must use one proxy, or nodes of one "
                'cluster; on separate proxies, pass sampling="uniform"',
                "PlanConflict",
            )
        return plan

    def _settle(self, start: Position, ranks: Ranks, places: Any) -> Any:
        """Have the proxy hold the jobs and this epoch's plan."""
        token = self._token or secrets.token_hex(6)
        name = self._name or f"{slug(self.layout.parts[0].index._samples.source)}-{token}"
        run = self.run
        while True:
            if run is None:
                run = self._new_run(name, token)
                run.register()
            try:
                plan = self.order.settle(run, start, ranks, places)
            except AwningError as error:
                if error.code not in PLAN_IS_GONE:
                    raise
                logger.warning("job %s has gone on past this point; starting it afresh", name)
                run, token = None, f"{token}+"
            else:
                self._adopt(run, name)
                return plan

    def _new_run(self, name: str, token: str) -> Run:
        suffix = f"-rank-{self.given_place[0]}" if self._is_apart else ""
        return Run(self.layout, name + suffix, token, self.order.settings())

    def _adopt(self, run: Run, name: str) -> None:
        if run is not self.run:
            self.run, self._name, self._token, self._restores = run, name, run.token, 0
            self._reporter = Reporter(run.report)
        self._closer.watch(run)

    def _take_stock(self) -> None:
        assert self.run is not None
        self.totals_at_start = self.run.totals()
        epoch, consumed, plan = self.position.epoch, self.position.consumed, self.position.plan
        if self._choice.settings is not None:
            summary = self._coverage.add(plan)
        elif self.order.goes_on(plan):
            summary = f"the caller's order, {self.order.total(plan):,} draws at a time"
        else:
            summary = f"{self.order.total(plan):,} draws in the caller's order"
        if self.ranks.rank == 0:
            resumed = f", resumed at draw {consumed:,}" if consumed else ""
            announce(f"job {self._name}, epoch {epoch}: {summary}{resumed}")
        self._may_be_validation = not torch.is_grad_enabled()
        self._warn_of_validation()

    def _warn_of_validation(self) -> None:
        """At the start of a pass, or at its end if only then the plan turns out to repeat."""
        if self._may_be_validation and self._coverage.is_partial:
            self._may_be_validation = False
            warnings.warn(
                f"job {self._name} is read under no_grad, but its plan repeats some samples and "
                f"leaves others out, which skews any average; {_HOW_TO_VALIDATE}",
                stacklevel=1,
            )
