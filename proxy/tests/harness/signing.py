"""Signature V4, written out so that tests control every byte on the wire."""

import hashlib
import hmac
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

UNSIGNED = "UNSIGNED-PAYLOAD"


class Keys(NamedTuple):
    access: str
    secret: str


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Signer:
    """Signs one request, then the chunks of its body, each chained to the signature before."""

    def __init__(self, keys: Keys, region: str = "us-east-1", at: datetime | None = None) -> None:
        self.keys = keys
        self.date = (at or datetime.now(UTC)).strftime("%Y%m%dT%H%M%SZ")
        self.scope = f"{self.date[:8]}/{region}/s3/aws4_request"
        self.last = ""
        self.key = b"AWS4" + keys.secret.encode()
        for part in self.scope.split("/"):
            self.key = hmac.digest(self.key, part.encode(), "sha256")

    def sign(self, algorithm: str, *lines: str) -> str:
        text = "\n".join((algorithm, self.date, self.scope, *lines))
        self.last = hmac.digest(self.key, text.encode(), "sha256").hex()
        return self.last

    def headers(self, method: str, target: str, headers: Mapping[str, str]) -> dict[str, str]:
        """Signs all of `headers`, which are lower-case and hold x-amz-content-sha256."""
        signed = {**headers, "x-amz-date": self.date}
        signature = self.request(method, target, signed, signed["x-amz-content-sha256"])
        signed["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self.keys.access}/{self.scope}, "
            f"SignedHeaders={';'.join(sorted(signed))}, Signature={signature}"
        )
        return signed

    def presign(self, method: str, target: str, host: str, expires: int) -> str:
        credential = quote(f"{self.keys.access}/{self.scope}", safe="")
        target += (
            f"{'&' if '?' in target else '?'}X-Amz-Algorithm=AWS4-HMAC-SHA256"
            f"&X-Amz-Credential={credential}&X-Amz-Date={self.date}"
            f"&X-Amz-Expires={expires}&X-Amz-SignedHeaders=host"
        )
        return f"{target}&X-Amz-Signature={self.request(method, target, {'host': host}, UNSIGNED)}"

    def request(self, method: str, target: str, headers: Mapping[str, str], payload: str) -> str:
        path, _, query = target.partition("?")
        pairs = (pair.partition("=") for pair in query.split("&") if pair)
        encoded = sorted((recode(name, ""), recode(value, "")) for name, _, value in pairs)
        canonical = "\n".join(
            (
                method,
                recode(path, "/"),
                "&".join(f"{name}={value}" for name, value in encoded),
                "".join(f"{name}:{' '.join(headers[name].split())}\n" for name in sorted(headers)),
                ";".join(sorted(headers)),
                payload,
            )
        )
        return self.sign("AWS4-HMAC-SHA256", sha256(canonical.encode()))

    def chunk(self, data: bytes) -> str:
        return self.sign("AWS4-HMAC-SHA256-PAYLOAD", self.last, sha256(b""), sha256(data))

    def trailer(self, line: str) -> str:
        return self.sign("AWS4-HMAC-SHA256-TRAILER", self.last, sha256(f"{line}\n".encode()))


def recode(text: str, safe: str) -> str:
    return quote(unquote_to_bytes(text), safe=safe)
