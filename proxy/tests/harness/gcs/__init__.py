"""A stand-in for Google Cloud Storage: the XML API, over the storage of `gcp-storage-emulator`."""

from harness.gcs.server import Gcs

__all__ = ["Gcs"]
