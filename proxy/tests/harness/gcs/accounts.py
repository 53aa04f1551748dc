"""Service accounts, whose clients sign their own tokens and so need no token server."""

import base64
import json
import secrets
import time

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

EMAIL = "tests@awning.invalid"


def decode(segment: str) -> bytes:
    return base64.urlsafe_b64decode(segment + "=" * (-len(segment) % 4))


class Accounts:
    def __init__(self) -> None:
        self.public_keys: dict[str, rsa.RSAPublicKey] = {}

    def create(self, endpoint: str) -> dict[str, str]:
        """The contents of a key file. Every address in it is under `endpoint`."""
        key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        key_id = secrets.token_hex(20)
        self.public_keys[key_id] = key.public_key()
        pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        return {
            "type": "service_account",
            "project_id": "awning-tests",
            "client_email": EMAIL,
            "private_key_id": key_id,
            "private_key": pem.decode(),
            "token_uri": f"{endpoint}/token",
            "gcs_base_url": endpoint,
        }

    def accepts(self, token: str) -> bool:
        """Whether this is an unexpired JWT that one of the accounts signed."""
        try:
            header, claims, signature = token.split(".")
            key = self.public_keys[json.loads(decode(header))["kid"]]
            signed = f"{header}.{claims}".encode()
            key.verify(decode(signature), signed, padding.PKCS1v15(), SHA256())
            claimed = json.loads(decode(claims))
            return bool(claimed["iss"] == EMAIL and claimed["exp"] > time.time())
        except (InvalidSignature, KeyError, TypeError, ValueError):
            return False
