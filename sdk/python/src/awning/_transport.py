"""HTTP to the proxy: pooled connections, signing and bounded retries.

A connection serves one request at a time, in the process that opened it, and goes back to the
pool only once its reply has been read to the end.
"""

import json
import os
import socket
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, TypeVar
from urllib.parse import urlsplit

from ._backoff import Backoff
from ._errors import AwningError, UnavailableError
from ._log import logger
from ._signing import Signer

T = TypeVar("T")
Body = Mapping[str, Any] | str
"""A JSON object, or its text."""

TRANSIENT_STATUSES = frozenset({429, 500, 502, 503, 504})
_BRIEF_SECONDS = 5.0


class _Pool:
    """Idle connections. A copy, made by fork or by pickle, starts empty."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._idle: list[HTTPConnection] = []

    def take(self) -> HTTPConnection | None:
        if self._pid != os.getpid():
            self.clear()  # Closes this process's descriptors only; the parent's stay open.
            self._pid = os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def put(self, connection: HTTPConnection) -> None:
        self._idle.append(connection)

    def clear(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def __del__(self) -> None:
        self.clear()

    def __reduce__(self) -> tuple[type["_Pool"], tuple[()]]:
        return (_Pool, ())


class _UnixConnection(HTTPConnection):
    """It passes `descriptor` to the proxy with its first byte."""

    def __init__(self, path: str, timeout: float, descriptor: int | None) -> None:
        super().__init__("localhost", timeout=timeout)
        self._path = path
        self._descriptor = descriptor

    def send(self, data: Any) -> None:
        if self._descriptor is not None and not self.sock:
            self.connect()
            socket.send_fds(self.sock, [data[:1]], [self._descriptor])
            data = data[1:]
        super().send(data)

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self._path)


def _split_endpoint(endpoint: str) -> tuple[str, str]:
    """The scheme, and the host with its port or the socket's path."""
    if endpoint.startswith("unix:///"):
        return "unix", endpoint.removeprefix("unix://")
    url = urlsplit(endpoint if "://" in endpoint else f"http://{endpoint}")
    try:
        valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:  # The port is not a number.
        valid = False
    if not valid or url.path.strip("/") or url.query or "@" in url.netloc:
        raise ValueError(
            f"the endpoint must look like http://host:8640 or unix:///path, not {endpoint!r}"
        )
    return url.scheme, url.netloc


class Transport:
    """Posts JSON to one proxy. Safe to share between threads, to fork and to pickle."""

    def __init__(
        self, endpoint: str, signer: Signer | None, ca_bundle: str | None, timeout: float
    ) -> None:
        self._scheme, self._address = _split_endpoint(endpoint)
        if not timeout > 0:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
        if ca_bundle and self._scheme == "https" and not os.path.isfile(ca_bundle):
            raise ValueError(f"the CA bundle {ca_bundle} is not a file")
        self.endpoint = f"{self._scheme}://{self._address}"
        self.timeout = timeout
        self.broken_connections = 0
        self._host = "localhost" if self._scheme == "unix" else self._address
        self._signer = signer
        self._ca_bundle = ca_bundle
        self._pool = _Pool()
        self._descriptor: int | None = None

    @property
    def is_unix(self) -> bool:
        return self._scheme == "unix"

    def lending(self, descriptor: int) -> "Transport":
        """Another way to the same Unix socket, whose connections pass this file to the proxy."""
        other = Transport(self.endpoint, self._signer, None, self.timeout)
        other._descriptor = descriptor
        return other

    def close(self) -> None:
        self._pool.clear()

    def post_json(self, path: str, body: Body, outage: Backoff | None = None) -> dict[str, Any]:
        reply: dict[str, Any] = self.post(path, body, self._read_json, "application/json", outage)
        return reply

    def post(
        self,
        path: str,
        body: Body,
        read: Callable[[HTTPResponse], T],
        accept: str = "application/octet-stream",
        outage: Backoff | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> T:
        """Send `body`, and return what `read` makes of the reply. Every route may be retried.

        Requests that are given the same `outage` share one `timeout` for their failures.
        """
        text = body if isinstance(body, str) else json.dumps(body, separators=(",", ":"))
        payload = text.encode()
        outage = outage or Backoff(self.timeout)
        indexing = Backoff()
        while True:
            failure: Exception
            try:
                return self._attempt(path, payload, read, {"accept": accept, **(headers or {})})
            except AwningError as error:
                if error.code == "JobIndexing":  # Progress, however long it takes: no outage.
                    outage = Backoff(self.timeout)
                    indexing.wait()
                    continue
                if error.status not in TRANSIENT_STATUSES:
                    raise
                failure = error
            except ssl.SSLCertVerificationError as error:
                raise AwningError(
                    f"the certificate of {self.endpoint} is not trusted ({error.verify_message}); "
                    "name its authority in AWS_CA_BUNDLE or ca_bundle="
                ) from error
            except (OSError, HTTPException) as error:
                self._pool.clear()
                self.broken_connections += 1
                failure = error
            if outage.waits == 1:  # The first is usually a kept connection that had been closed.
                logger.warning("%s%s failed (%s); retrying", self.endpoint, path, failure)
            if isinstance(failure, TimeoutError) or not outage.wait():
                raise self._gave_up(failure) from failure

    def post_once(self, path: str, body: Mapping[str, Any]) -> dict[str, Any] | None:
        """The reply to one short attempt, or `None`, for what training can do without."""
        brief = Transport(self.endpoint, self._signer, self._ca_bundle, _BRIEF_SECONDS)
        with suppress(AwningError, OSError, HTTPException):
            payload = json.dumps(body).encode()
            reply: dict[str, Any] = brief._attempt(
                path, payload, self._read_json, {"accept": "application/json"}
            )
            return reply
        return None

    def _attempt(
        self, path: str, payload: bytes, read: Callable[[HTTPResponse], T], own: dict[str, str]
    ) -> T:
        headers = {"host": self._host, "content-type": "application/json"} | own
        if self._signer:
            headers |= self._signer.headers(self._host, path, payload)
        connection = self._pool.take() or self._connect()
        try:
            try:
                connection.request("POST", path, payload, headers)
            except (BrokenPipeError, ConnectionResetError):
                if connection.sock is None:
                    raise
                # A body that is refused, say as too large, is answered before it is all sent.
            with connection.getresponse() as response:
                if response.status not in (200, 202):
                    raise self._refusal(response)
                result = read(response)
        except BaseException:
            connection.close()
            raise
        self._pool.put(connection)
        return result

    def _connect(self) -> HTTPConnection:
        if self.is_unix:
            return _UnixConnection(self._address, self.timeout, self._descriptor)
        if self._scheme == "http":
            return HTTPConnection(self._host, timeout=self.timeout)
        context = ssl.create_default_context(cafile=self._ca_bundle)
        return HTTPSConnection(self._host, timeout=self.timeout, context=context)

    def _read_json(self, response: HTTPResponse) -> Any:
        try:
            return json.loads(response.read())
        except ValueError:
            raise self._stranger(response) from None

    def _refusal(self, response: HTTPResponse) -> AwningError:
        try:
            error = json.loads(response.read())["error"]
            code, message = error["code"], error["message"]
        except (ValueError, KeyError, TypeError):
            return self._stranger(response)
        if code == "NotFound":  # As the admin port says of a route that it lacks.
            return self._stranger(response)
        if response.status == 403 and not self._signer:
            message += " (no keys are set: see AWNING_ACCESS_KEY and AWNING_SECRET_KEY)"
        return AwningError(f"{code}: {message}", code, response.status)

    def _stranger(self, response: HTTPResponse) -> AwningError:
        return AwningError(
            f"{self.endpoint} answered {response.status} {response.reason}, and not as Awning's "
            "data port does; check AWNING_ENDPOINT",
            status=response.status,
        )

    def _gave_up(self, failure: Exception) -> UnavailableError:
        start = f"gave up on the Awning proxy at {self.endpoint} after {self.timeout:g} s"
        if isinstance(failure, AwningError):
            return UnavailableError(f"{start}: {failure}", failure.code, failure.status)
        return UnavailableError(
            f"{start}: {failure}. Is `awning serve` running there? AWNING_ENDPOINT sets the address"
        )
