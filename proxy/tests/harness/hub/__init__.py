"""A stand-in for the Hugging Face Hub and its CDN, for reading datasets and models."""

from harness.hub.counts import Counts
from harness.hub.server import Hub

__all__ = ["Counts", "Hub"]
