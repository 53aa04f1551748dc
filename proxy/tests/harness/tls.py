"""A throwaway certificate authority for servers on loopback."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

PEM = serialization.Encoding.PEM


class Certificate(NamedTuple):
    cert: Path
    key: Path
    ca: Path


class Authority:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = name_of(f"Awning test CA {x509.random_serial_number():x}")
        self.ca = directory / "ca.pem"
        self.ca.write_bytes(self.sign(self.name, self.key, x509.BasicConstraints(True, None)))

    def issue(self, directory: Path, *other_names: str) -> Certificate:
        """Writes a new key and certificate for loopback, under the names that MinIO looks for."""
        directory.mkdir(parents=True, exist_ok=True)
        key = ec.generate_private_key(ec.SECP256R1())
        names = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        names += map(x509.DNSName, other_names)
        issued = Certificate(directory / "public.crt", directory / "private.key", self.ca)
        issued.key.write_bytes(
            key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        issued.cert.write_bytes(
            self.sign(name_of("localhost"), key, x509.SubjectAlternativeName(names))
        )
        return issued

    def sign(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType
    ) -> bytes:
        now = datetime.now(UTC)
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self.name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
            .sign(self.key, hashes.SHA256())
            .public_bytes(PEM)
        )


def name_of(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
