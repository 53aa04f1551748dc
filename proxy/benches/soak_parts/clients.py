"""Clients that read and write objects, and check all that they are sent."""

import http.client
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from harness import KIB, MIB, Client
from harness.client import object_path
from soak_parts.objects import Objects
from soak_parts.record import Record

# Every connection sends a request at the same moment, this often.
BURST_SECONDS = 30
RETRY_SECONDS = 0.1
BROKEN = (http.client.HTTPException, OSError)


class Reply(NamedTuple):
    status: int
    body: bytes
    whole: bool


class Connection:
    """One kept-alive connection, with a random request every `pause` seconds on average."""

    def __init__(
        self, client: Client, bucket: str, objects: Objects, record: Record, seed: int
    ) -> None:
        self.client, self.bucket, self.objects, self.record = client, bucket, objects, record
        self.rng = random.Random(seed)
        self.http = client.connect()
        self.mix: dict[Callable[[], None], float] = {
            self.read_small: 78,
            self.read_written: 14,
            self.read_range: 5,
            self.write: 2,
            self.list_large: 0.6,
            self.hang_up: 0.3,
            self.read_large: 0.1,
        }

    def run(self, pause: float) -> None:
        while not self.record.over.is_set():
            [action] = self.rng.choices(list(self.mix), list(self.mix.values()))
            self.began = self.record.now()
            try:
                action()
            except BROKEN as error:
                self.http.close()
                self.record.over.wait(RETRY_SECONDS)
                self.record.failed(action.__name__, error, self.began)
            # A connection that has closed is opened again at once, by the next request.
            if self.http.sock is not None:
                until_burst = BURST_SECONDS - self.record.now() % BURST_SECONDS
                self.record.over.wait(min(self.rng.expovariate(1 / pause), until_burst))
        self.http.close()

    def send(
        self, method: str, target: str, span: str | None = None, body: bytes = b""
    ) -> http.client.HTTPResponse:
        headers = self.client.sign(method, target, {"range": span} if span else None, body)
        self.record.count("requests")
        self.http.request(method, target, body or None, headers)
        return self.http.getresponse()

    def get(self, key: str, span: str | None = None) -> Reply:
        reply = self.send("GET", object_path(self.bucket, key), span)
        try:
            return Reply(reply.status, reply.read(), True)
        except http.client.IncompleteRead as cut:
            self.http.close()
            return Reply(reply.status, cut.partial, False)

    def check(self, key: str, reply: Reply, allowed: Sequence[bytes | None]) -> None:
        """`None` allows the object's absence. What came of a broken reply must be right too."""
        if reply.status >= 500:
            return self.record.failed(f"GET {key}: {reply.body!r}", reply.status, self.began)
        if reply.status not in (200, 206):
            right = reply.status == 404 and None in allowed
        elif reply.whole:
            right = reply.body in allowed
        else:
            right = any(body and body.startswith(reply.body) for body in allowed)
        if not right:
            return self.record.wrong(f"GET {key}: {reply.status}, {len(reply.body)} bytes")
        self.record.count("bytes checked", len(reply.body) if reply.status < 300 else 0)
        if not reply.whole and len(allowed) > 1:
            self.record.count("reads broken off by an overwrite")
        elif not reply.whole:
            self.record.failed(f"GET {key}", http.client.IncompleteRead(reply.body), self.began)
        return None

    def read_small(self) -> None:
        """A few keys are popular, so that memory, disk and the origin each serve some."""
        keys = self.objects.small_keys
        key = keys[int(len(keys) * self.rng.random() ** 4)]
        self.check(key, self.get(key), [self.objects.small[key]])

    def read_large(self) -> None:
        key, body = self.rng.choice(list(self.objects.large.items()))
        self.check(key, self.get(key), [body])

    def read_range(self) -> None:
        key, body = self.rng.choice(list(self.objects.large.items()))
        start = int(len(body) * self.rng.random() ** 3)
        end = start + round((2 * MIB) ** self.rng.random())
        self.check(key, self.get(key, f"bytes={start}-{end - 1}"), [body[start:end]])

    def read_written(self) -> None:
        target = self.rng.choice(self.objects.mutable)
        oldest, late = target.acknowledged, list(target.failed)
        tail = self.rng.choice([0, 0, 10 * KIB])
        reply = self.get(target.key, f"bytes=-{tail}" if tail else None)
        bodies = map(target.body, {*late, *range(oldest, target.begun + 1)})
        self.check(target.key, reply, [body and body[-tail:] for body in bodies])

    def write(self) -> None:
        target = self.rng.choice(self.objects.mutable)
        if not target.writer.acquire(blocking=False):
            return
        try:
            target.begun += 1
            is_acknowledged = False
            body, path = target.body(target.begun), object_path(self.bucket, target.key)
            reply = self.send("PUT" if body else "DELETE", path, body=body or b"")
            text = reply.read()
            if is_acknowledged := reply.status < 300:
                target.acknowledge(self.began)
                self.record.count("writes")
            else:
                self.record.failed(f"write {target.key}: {text!r}", reply.status, self.began)
        finally:
            if not is_acknowledged:
                target.failed = target.failed | {target.begun: self.record.now()}
            target.writer.release()

    def list_large(self) -> None:
        reply = self.send("GET", f"/{self.bucket}?list-type=2&prefix=large%2F")
        text = reply.read()
        if reply.status >= 500:
            return self.record.failed(f"listing: {text!r}", reply.status, self.began)
        keys = [key.text for key in ElementTree.fromstring(text).iterfind(".//{*}Key")]
        if keys != list(self.objects.large):
            self.record.wrong(f"listing: {reply.status} {keys}")
        return None

    def hang_up(self) -> None:
        """Leaves in the middle of a large reply."""
        key = self.rng.choice(list(self.objects.large))
        self.send("GET", object_path(self.bucket, key)).close()
        self.http.close()
        self.record.count("hang-ups")
