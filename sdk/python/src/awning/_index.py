"""Learning which samples a dataset has, by way of a job that never plans."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from ._client import Client
from ._job import Job, create_job
from ._log import logger
from ._ranks import awaits_process_group, launch_token


def index(client: Client | None, source: Mapping[str, Any]) -> Job:
    """A job that holds the samples of `source`. The ranks of a launch share one."""
    label = hashlib.sha256(json.dumps(source, sort_keys=True).encode()).hexdigest()
    name = f"dataset:{slug(source)}-{launch_token(label)}"
    job = create_job((client or Client())._transport, name, source, {"sampling": "uniform"})
    if job.machine is not None and awaits_process_group():
        logger.warning(
            "the cluster keeps the samples of %s once for each rank; "
            "make datasets after init_process_group, so that the ranks share them",
            slug(source),
        )
    return job


def slug(source: Mapping[str, Any]) -> str:
    """Where the samples are, as part of a job's name."""
    place = f"{source['bucket']}/{source.get('prefix', '')}"
    return "-".join(re.findall("[A-Za-z0-9]+", place))[:40]
