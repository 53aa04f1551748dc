"""Servers and clients for end-to-end tests and benchmarks. Everything listens on loopback."""

from harness.client import Client, Response
from harness.faults import Cut, Delay, Drop, FaultyOrigin, Hold, Redirect, Refuse, Request, Stall
from harness.metrics import Metrics
from harness.minio import Minio
from harness.process import BINARY, REPOSITORY, clean_env, free_port, run_awning, wait_until
from harness.proxy import Proxy
from harness.signing import Keys
from harness.tls import Authority, Certificate

KIB = 1 << 10
MIB = 1 << 20

__all__ = [
    "BINARY",
    "KIB",
    "MIB",
    "REPOSITORY",
    "Authority",
    "Certificate",
    "Client",
    "Cut",
    "Delay",
    "Drop",
    "FaultyOrigin",
    "Hold",
    "Keys",
    "Metrics",
    "Minio",
    "Proxy",
    "Redirect",
    "Refuse",
    "Request",
    "Response",
    "Stall",
    "clean_env",
    "free_port",
    "run_awning",
    "wait_until",
]
