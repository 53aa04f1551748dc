"""Signature Version 4 for the training routes: a POST with a body and no query."""

import hashlib
import hmac
import os
import time
from dataclasses import dataclass, field

_SCOPE = ("us-east-1", "s3", "aws4_request")  # The proxy accepts any region.
_VARIABLES = (
    ("AWNING_ACCESS_KEY", "AWNING_SECRET_KEY"),
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
)


@dataclass(frozen=True)
class Signer:
    """One pair of keys."""

    access_key: str
    secret_key: str = field(repr=False)

    def headers(self, host: str, path: str, body: bytes) -> dict[str, str]:
        """The headers that authenticate a POST of `body` to `path`."""
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        digest = hashlib.sha256(body).hexdigest()
        signed = {"host": host, "x-amz-content-sha256": digest, "x-amz-date": stamp}
        names = ";".join(signed)
        lines = "".join(f"{name}:{value}\n" for name, value in signed.items())
        request = hashlib.sha256(f"POST\n{path}\n\n{lines}\n{names}\n{digest}".encode())
        scope = (stamp[:8], *_SCOPE)
        to_sign = f"AWS4-HMAC-SHA256\n{stamp}\n{'/'.join(scope)}\n{request.hexdigest()}"
        mac = f"AWS4{self.secret_key}".encode()
        for part in (*scope, to_sign):
            mac = hmac.digest(mac, part.encode(), "sha256")
        signed["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self.access_key}/{'/'.join(scope)}, "
            f"SignedHeaders={names}, Signature={mac.hex()}"
        )
        return signed


def find_signer(access_key: str | None, secret_key: str | None) -> Signer | None:
    """The given keys, or else the first pair in the environment, or else none."""
    pairs = [("access_key and secret_key", access_key, secret_key)]
    pairs += [(f"{a} and {s}", os.environ.get(a), os.environ.get(s)) for a, s in _VARIABLES]
    for names, access, secret in pairs:
        if access and secret:
            return Signer(access, secret)
        if access or secret:
            raise ValueError(f"set both {names}, or neither")
    return None
