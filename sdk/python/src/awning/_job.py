"""A job on the proxy.

Every request carries the job's fingerprint, so an id means the same sample for as long as the
`Job` lives. When the proxy has forgotten the job, it is registered again with the same samples.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from http.client import HTTPResponse
from typing import Any, SupportsFloat, SupportsIndex, TypeVar

from ._backoff import Backoff
from ._errors import AwningError
from ._frames import read_ids
from ._keys import Keys
from ._lists import float_list, id_list
from ._log import announce, logger
from ._plan import Plan, parse_plan
from ._transport import Transport

T = TypeVar("T")

_PROGRESS_SECONDS = 5.0
# Up to here, sending the keys is quicker than having the proxy list them again.
_FEW_KEYS = 100_000


@dataclass(frozen=True)
class Samples:
    """Which samples a job has, and the fields of `/job` that found them."""

    source: Mapping[str, Any]
    keys: Keys
    fingerprint: str
    indexed_by: str

    def definitions(self, job: str) -> Iterable[Mapping[str, Any]]:
        """Ways to give `job` these samples, the quickest first."""
        if job != self.indexed_by:
            yield {"samples_of": self.indexed_by}
        by_keys = self.source["format"] == "objects"
        if not by_keys or ("keys" not in self.source and len(self.keys) > _FEW_KEYS):
            yield self.source
        if by_keys:  # Finds them even after objects were added.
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

    @property
    def name(self) -> str:
        return self._name

    @property
    def keys(self) -> Sequence[str]:
        """The samples' keys in id order. A tar sample's is `SHARD#SAMPLE`."""
        return self._samples.keys

    @property
    def fingerprint(self) -> str:
        """Equal for two jobs exactly when their ids mean the same samples."""
        return self._samples.fingerprint

    @property
    def machine(self) -> str | None:
        """What `places` should call this client's proxy, if that is a node of a cluster."""
        return self._machine

    @property
    def _restores(self) -> int:
        """Grows whenever the proxy may have lost track of how far the ranks have read.

        One that restarts with its state still has the job, so only a broken connection tells.
        """
        return self._registrations + self._transport.broken_connections - self._broken_before

    def __len__(self) -> int:
        return len(self.keys)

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
    ) -> Plan:
        """Rank `rank`'s share of `epoch`, leaving out the epoch's first `start` draws.

        The first request makes the epoch's plan. The proxy prefetches along it as it is read.
        With `places`, each rank's `{"machine": name, "node": NUMA node or None}`, it is ordered so
        that ranks get the samples that are cached near them.
        """
        fields: dict[str, Any] = {"epoch": epoch, "rank": rank, "world": world, "start": start}
        if places is not None:
            fields["places"] = [dict(place) for place in places]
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
        """Make `ids`, as many as there are samples, the plan of `epoch`, then act as `plan`."""
        fields: dict[str, Any] = {"epoch": epoch, "rank": rank, "world": world, "start": start}
        fields["ids"] = id_list(ids)
        if weights is not None:
            fields["weights"] = float_list(weights, "weights")
        return self._plan(fields)

    def read(self, ids: Iterable[SupportsIndex]) -> list[bytes]:
        """The bytes of these samples, in order."""
        wanted, key_of = id_list(ids), self.keys.__getitem__
        return self._call(lambda: read_ids(self._transport, self._identity(), wanted, key_of))

    def report(self, ids: Iterable[SupportsIndex], losses: Iterable[SupportsFloat]) -> None:
        """Send one minibatch's per-sample losses. They count in every plan made afterwards."""
        self._report([{"ids": id_list(ids), "losses": float_list(losses, "losses")}])

    def _report(self, batches: Sequence[Mapping[str, Any]]) -> None:
        body = {**self._identity(), "batches": batches}
        self._call(lambda: self._transport.post_json("/importance", body))

    def _plan(self, fields: Mapping[str, Any]) -> Plan:
        body = {**self._identity(), **fields}
        return self._call(lambda: self._transport.post("/plan", body, parse_plan))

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
            self._register()
            self._registrations += 1

    def _register(self) -> None:
        """Have the proxy hold this job with exactly these samples, unless it does already."""
        replace = False
        for source in self._samples.definitions(self.name):
            definition = {"job": self.name, **source, **self._settings, "replace": replace}
            try:
                reply = _post_job(self._transport, definition)
                self._machine = reply.get("machine")
                if reply["fingerprint"] == self.fingerprint:
                    return
            except AwningError as error:
                if error.code == "UnknownJob" or (error.code == "TooLarge" and "keys" in source):
                    continue
                if error.code != "JobConflict":
                    raise
                if self._is_held():  # Another process of this run named the samples another way.
                    return
            replace = True  # What is there now is of no use to any rank.
        raise AwningError(
            f"the samples of job {self.name} have changed at the origin, or another run has taken "
            "its name, so its ids would mean other samples. Start the run again",
            "FingerprintMismatch",
        )

    def _is_held(self) -> bool:
        try:
            self._transport.post("/batch", {**self._identity(), "ids": []}, HTTPResponse.read)
        except AwningError as error:
            if is_lost(error):
                return False
            raise
        return True


def create_job(
    transport: Transport, name: str, source: Mapping[str, Any], settings: Mapping[str, Any]
) -> Job:
    """Index `source` as the job `name`."""
    definition = {"job": name, **source, **settings, "replace": True, "return_keys": True}
    try:
        reply = _post_job(transport, definition)
    except AwningError as error:
        place = f"s3://{source['bucket']}/{source.get('prefix', source.get('manifest', ''))}"
        raise type(error)(f"cannot index {place}: {error}", error.code, error.status) from error
    keys = Keys(reply["keys"])
    if source["format"] == "objects" and "keys" in source:
        source = {**source, "keys": keys}
    job = Job(transport, name, Samples(source, keys, reply["fingerprint"], name), settings)
    job._machine = reply.get("machine")
    return job


def is_lost(error: AwningError) -> bool:
    """Whether registering the job again may cure `error`."""
    return error.code in ("UnknownJob", "FingerprintMismatch")


def _post_job(transport: Transport, definition: Mapping[str, Any]) -> dict[str, Any]:
    # Known samples need no indexing, and polling would send all their keys again.
    listed = "samples_of" in definition or ("keys" in definition and definition["format"] != "tar")
    body = {**definition, "wait": listed}
    backoff, shown = Backoff(), time.monotonic()
    while "fingerprint" not in (reply := transport.post_json("/job", body)):
        if time.monotonic() - shown >= _PROGRESS_SECONDS:
            announce(f"indexing s3://{body['bucket']}: {reply['indexed']:,} samples so far")
            shown = time.monotonic()
        backoff.wait()
    return reply
