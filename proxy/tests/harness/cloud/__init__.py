"""An S3 origin with the delays and limits of a cloud's, which counts what it is asked for."""

from harness.cloud.bodies import Body, MadeUp, Stored, files_under
from harness.cloud.counts import Counts, Peaks
from harness.cloud.limits import CLOUD, INSTANT, Limits
from harness.cloud.server import Origin, cloud_origin

__all__ = [
    "CLOUD",
    "INSTANT",
    "Body",
    "Counts",
    "Limits",
    "MadeUp",
    "Origin",
    "Peaks",
    "Stored",
    "cloud_origin",
    "files_under",
]
