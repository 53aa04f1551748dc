"""Request bodies that ordinary clients hide: `aws-chunked` framing, and uploads cut short."""

import http.client
import socket
from contextlib import closing, suppress
from dataclasses import dataclass

from harness.client import Client, Headers, Response
from harness.signing import Signer
from harness.store import checksum

UNSIGNED_TRAILER = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
SIGNED = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
SIGNED_TRAILER = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"


@dataclass
class Upload:
    """A signed PUT, whose body a test may still tamper with."""

    client: Client
    target: str
    headers: dict[str, str]
    body: bytes

    @staticmethod
    def plain(client: Client, target: str, data: bytes, headers: Headers = None) -> "Upload":
        return Upload(client, target, client.sign("PUT", target, headers, data), data)

    @staticmethod
    def chunked(
        client: Client,
        target: str,
        data: bytes,
        mode: str = UNSIGNED_TRAILER,
        *,
        algorithm: str = "crc32",
        digest: str | None = None,
        chunk_size: int = 64 << 10,
        headers: Headers = None,
    ) -> "Upload":
        given = {
            "content-encoding": "aws-chunked",
            "x-amz-content-sha256": mode,
            "x-amz-decoded-content-length": str(len(data)),
            **({} if mode == SIGNED else {"x-amz-trailer": f"x-amz-checksum-{algorithm}"}),
            **(headers or {}),
        }
        signer = Signer(client.keys) if client.keys else None
        signed = client.sign("PUT", target, given, signer=signer)
        signer = None if mode == UNSIGNED_TRAILER else signer
        body = bytearray()
        for chunk in [*(data[i : i + chunk_size] for i in range(0, len(data), chunk_size)), b""]:
            signature = f";chunk-signature={signer.chunk(chunk)}" if signer else ""
            body += f"{len(chunk):x}{signature}\r\n".encode() + (chunk and chunk + b"\r\n")
        if mode != SIGNED:
            trailer = f"x-amz-checksum-{algorithm}:{digest or checksum(algorithm, data)}"
            body += f"{trailer}\r\n".encode()
            if signer:
                body += f"x-amz-trailer-signature:{signer.trailer(trailer)}\r\n".encode()
        return Upload(client, target, signed, bytes(body) + b"\r\n")

    def start(self, upto: int | None = None) -> http.client.HTTPConnection:
        """Announces the whole body and sends it as far as `upto`."""
        connection = self.client.connect()
        connection.connect()
        headers = {"content-length": str(len(self.body)), **self.headers}
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request("PUT", self.target, self.body[:upto], headers)
        return connection

    def send(self) -> Response:
        with closing(self.start()) as connection:
            return Response.read(connection.getresponse())

    def abandon(self, upto: int) -> None:
        """Hangs up in mid-body, and waits until the server has let go of the request."""
        with closing(self.start(upto)) as connection, suppress(OSError):
            connection.sock.shutdown(socket.SHUT_WR)
            while connection.sock.recv(1 << 16):
                pass
