"""A job on the proxy.

Every request carries the job's fingerprint, so an id means the same sample for as long as the
`Job` lives. When the proxy has forgotten the job, it is registered again with the same samples.
"""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPResponse
from typing import Any, SupportsFloat, SupportsIndex, TypeVar

from ._backoff import Backoff
from ._errors import AwningError
from ._frames import read_ids
from ._keys import Keys, RemoteKeys
from ._lists import float_list, id_list, report_json
from ._log import logger
from ._plan import Plan, parse_plan
from ._progress import Progress
from ._transport import Transport

T = TypeVar("T")

# Up to here, sending the keys is quicker than having the proxy list them again.
_FEW_KEYS = 100_000


@dataclass
class Samples:
    """Which samples a job has, and how to find them again."""

    source: Mapping[str, Any]
    """The fields of `/job` that found them, or that found `parent`."""
    indexed_by: str
    reply: Mapping[str, Any]
    """What `/job` said of them, without its lists."""
    keys: Keys | None = None
    """All their keys. Those of a tar job are fetched when someone asks for them."""
    parent: "Job | None" = None
    subset: Sequence[int] = ()
    """The start and the stop of each range of the ids of `parent`, in turn."""

    def definitions(self, job: str) -> Iterable[Mapping[str, Any]]:
        """Ways to give `job` these samples, the quickest first."""
        if job != self.indexed_by:
            yield {"samples_of": self.indexed_by}
        if self.parent is not None:
            self.parent._register()
            yield _subset_fields(self.parent, self.subset)
        elif self.source["format"] != "objects" or self.keys is None:
            yield self.source
        else:
            if "keys" not in self.source and len(self.keys) > _FEW_KEYS:
                yield self.source
            # This finds them even after objects were added.
            yield {"bucket": self.source["bucket"], "format": "objects", "keys": list(self.keys)}


class Job:
    """A fixed, ordered set of samples with scores and plans of its own. Made by `Client.job`.

    A sample's id is its position in `keys`. Threads may share a job, and other processes may
    have it by fork or by pickle.
    """

    def __init__(
        self, transport: Transport, name: str, samples: Samples, settings: Mapping[str, Any]
    ) -> None:
        self._transport = transport
        self._name = name
        self._samples = samples
        self._settings = settings
        self._registrations = 0
        self._broken_before = transport.broken_connections
        self._machine: str | None = None
        self._remote_keys: RemoteKeys | None = None

    @property
    def name(self) -> str:
        return self._name

    @property
    def keys(self) -> Sequence[str]:
        """The samples' keys in id order. They are `SHARD#SAMPLE` in tar, and `FILE#N` in others."""
        if self._samples.keys is None and self._samples.source["format"] == "tar":
            self._samples.keys = Keys(self._register(return_keys=True)["keys"])
        return self._lookup

    @property
    def fingerprint(self) -> str:
        """Equal for two jobs exactly when their ids mean the same samples."""
        return str(self._samples.reply["fingerprint"])

    @property
    def machine(self) -> str | None:
        """What `places` should call this client's proxy, if that is a node of a cluster."""
        return self._machine

    @property
    def _lookup(self) -> Keys | RemoteKeys:
        """The keys, for a caller that needs only a few of them."""
        if self._samples.keys is not None:
            return self._samples.keys
        if self._remote_keys is None:
            # It asks through a copy, so that no cycle keeps this job's connections open.
            self._remote_keys = RemoteKeys(len(self), copy.copy(self)._fetch_keys)
        return self._remote_keys

    @property
    def _has_pieces(self) -> bool:
        """False on a proxy of the first release, which has only whole plans and whole lists."""
        return "scored" in self._samples.reply

    @property
    def _scored(self) -> bool:
        """False for a job so large that neither side keeps anything for each sample."""
        return bool(self._samples.reply.get("scored", True))

    @property
    def _restores(self) -> int:
        """Grows whenever the proxy may have lost track of how far the ranks have read.

        One that restarts with its state still has the job, so only a broken connection tells.
        """
        return self._registrations + self._transport.broken_connections - self._broken_before

    def __len__(self) -> int:
        return int(self._samples.reply["samples"])

    def __repr__(self) -> str:
        return f"<awning.Job {self.name!r} of {len(self)} samples>"

    def plan(
        self,
        epoch: int,
        *,
        rank: int = 0,
        world: int = 1,
        start: int = 0,
        places: Sequence[Mapping[str, Any]] | None = None,
        count: int | None = None,
        began: int = 0,
    ) -> Plan:
        """Rank `rank`'s share of `epoch`, leaving out the epoch's first `start` draws.

        The first request makes the epoch's plan. The proxy prefetches along it as it is read.
        With `places`, each rank's `{"machine": name, "node": NUMA node or None}`, it is ordered so
        that ranks get the samples that are cached near them.

        With `count`, the result is a piece of at most that many draws, and the next piece starts
        at `start + count * world`. `began` is then the `start` of this pass's first piece.
        """
        fields: dict[str, Any] = {"epoch": epoch, "rank": rank, "world": world, "start": start}
        if places is not None:
            fields["places"] = [dict(place) for place in places]
        if count is not None:
            fields |= {"count": count, "from": began}
        return self._plan(fields)

    def install_plan(
        self,
        epoch: int,
        ids: Iterable[SupportsIndex],
        weights: Iterable[SupportsFloat] | None = None,
        *,
        rank: int = 0,
        world: int = 1,
        start: int = 0,
    ) -> Plan:
        """Make `ids`, of any length, the plan of `epoch`, then act as `plan`."""
        fields: dict[str, Any] = {"epoch": epoch, "rank": rank, "world": world, "start": start}
        fields["ids"] = id_list(ids)
        if weights is not None:
            fields["weights"] = float_list(weights, "weights")
        return self._plan(fields)

    def read(self, ids: Iterable[SupportsIndex]) -> list[bytes]:
        """The bytes of these samples, in order."""
        wanted = id_list(ids)
        return self._call(lambda: read_ids(self._transport, self._identity(), wanted, self._key))

    def report(self, ids: Iterable[SupportsIndex], losses: Iterable[SupportsFloat]) -> None:
        """Send one minibatch's per-sample losses. They count in every plan made afterwards."""
        self._report([{"ids": id_list(ids), "losses": float_list(losses, "losses")}])

    def _report(self, batches: Sequence[Mapping[str, Any]]) -> None:
        body = report_json(self._identity(), batches)
        self._call(lambda: self._transport.post_json("/importance", body))

    def _plan(self, fields: Mapping[str, Any]) -> Plan:
        body = {**self._identity(), **fields}
        return self._call(lambda: self._transport.post("/plan", body, parse_plan))

    def _plan_as_json(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        body = {**self._identity(), **fields}
        return self._call(lambda: self._transport.post_json("/plan", body))

    def _save_plan(self, epoch: int) -> Mapping[str, Any]:
        """The epoch's `plan` in the proxy's compact form, which an older proxy lacks."""
        return self._plan_as_json({"epoch": epoch, "save": True}) if self._has_pieces else {}

    def _subset(self, name: str, ranges: Sequence[int]) -> "Job":
        """A new job of these ranges of ids, given as each one's start and stop in turn."""
        definition = {"job": name, **_subset_fields(self, ranges), **self._settings}
        reply = self._call(lambda: _post_job(self._transport, definition))
        samples = Samples(self._samples.source, name, reply, parent=self, subset=ranges)
        job = Job(self._transport, name, samples, self._settings)
        job._machine = self._machine
        return job

    def _key(self, sample_id: int) -> str:
        return self._lookup[sample_id]

    def _fetch_keys(self, ids: list[int]) -> list[str]:
        if not self._has_pieces:
            return [self.keys[at] for at in ids]
        body = {**self._identity(), "ids": ids}
        return list(self._call(lambda: self._transport.post_json("/keys", body))["keys"])

    def _identity(self) -> dict[str, str]:
        return {"job": self.name, "fingerprint": self.fingerprint}

    def _call(self, request: Callable[[], T]) -> T:
        backoff = Backoff(self._transport.timeout)
        while True:
            try:
                return request()
            except AwningError as error:
                if not is_lost(error) or not backoff.wait():
                    raise
            logger.warning("the proxy no longer has job %s; registering it again", self.name)
            self._register_when_there_is_room(backoff)
            self._registrations += 1

    def _register_when_there_is_room(self, backoff: Backoff) -> None:
        while True:
            try:
                self._register()
                return
            except AwningError as error:
                if not _lacks_room(error) or not backoff.wait():
                    raise

    def _register(self, return_keys: bool = False) -> Mapping[str, Any]:
        """Have the proxy hold this job with exactly these samples, unless it does already."""
        replace = False
        for source in self._samples.definitions(self.name):
            definition = {"job": self.name, **source, **self._settings, "replace": replace}
            definition["return_keys"] = return_keys
            try:
                reply = _post_job(self._transport, definition)
                self._machine = reply.get("machine")
                if reply["fingerprint"] == self.fingerprint:
                    return reply
            except AwningError as error:
                is_too_long = error.code == "TooLarge" and not _lacks_room(error)
                if error.code == "UnknownJob" or (is_too_long and "keys" in source):
                    continue
                if error.code != "JobConflict":
                    raise
                if self._is_held():  # Another process of this run named the samples another way.
                    return {}
            replace = True  # What is there now is of no use to any rank.
        raise AwningError(
            f"the samples of job {self.name} have changed at the origin, or another run has taken "
            "its name, so its ids would mean other samples. Start the run again",
            "FingerprintMismatch",
        )

    def _touch(self) -> None:
        """Raise unless the proxy holds this job."""
        self._transport.post("/batch", {**self._identity(), "ids": []}, HTTPResponse.read)

    def _is_held(self) -> bool:
        try:
            self._touch()
        except AwningError as error:
            if is_lost(error):
                return False
            raise
        return True


def create_job(
    transport: Transport, name: str, source: Mapping[str, Any], settings: Mapping[str, Any]
) -> Job:
    """Index `source` as the job `name`."""
    definition = {"job": name, **source, **settings, "replace": True}
    definition["return_keys"] = source["format"] == "objects"
    try:
        reply = _post_job(transport, definition)
    except AwningError as error:
        place = f"s3://{source['bucket']}/{source.get('prefix', source.get('manifest', ''))}"
        raise type(error)(f"cannot index {place}: {error}", error.code, error.status) from error
    samples = Samples(source, name, reply)
    if "keys" in reply:
        samples.keys = Keys(reply.pop("keys"))
        if "keys" in source:
            samples.source = {**source, "keys": samples.keys}
    job = Job(transport, name, samples, settings)
    job._machine = reply.get("machine")
    return job


def is_lost(error: AwningError) -> bool:
    """Whether registering the job again may cure `error`."""
    return error.code in ("UnknownJob", "FingerprintMismatch")


def _lacks_room(error: AwningError) -> bool:
    flags = ("--max-jobs", "--job-memory")
    return error.code == "TooLarge" and any(flag in str(error) for flag in flags)


def _subset_fields(parent: Job, ranges: Sequence[int]) -> dict[str, Any]:
    return {"samples_of": parent.name, "subset": list(zip(ranges[::2], ranges[1::2], strict=True))}


def _post_job(transport: Transport, definition: Mapping[str, Any]) -> dict[str, Any]:
    # Known samples need no indexing, and polling would send all their keys again.
    by_keys = "keys" in definition and definition["format"] == "objects"
    listed = by_keys or "samples_of" in definition
    body = {**definition, "wait": listed}
    backoff, outage, furthest = Backoff(), Backoff(transport.timeout), 0
    with closing(Progress(body.get("bucket", ""))) as progress:
        while "fingerprint" not in (reply := transport.post_json("/job", body, outage)):
            # After a failure, indexing starts afresh. Only getting further is a recovery.
            if reply["indexed"] > furthest:
                outage, furthest = Backoff(transport.timeout), reply["indexed"]
            progress.show(reply)
            backoff.wait()
    return reply
