"""The released commit: its files, from git's history, and what its binary was seen to do.

The recordings in `release/` never change. A test file that has one writes it when run as a script:
`AWNING_BIN=RELEASED PYTHONPATH=proxy/tests python proxy/tests/test_release_names.py`, where
`RELEASED` is the binary that `cargo build --release` makes at that commit.
"""

import io
import json
import subprocess
import tarfile
from pathlib import Path
from typing import Any

from harness import REPOSITORY

COMMIT = "3a3de7cf486b71d4601a28c42959315766533cb8"
RECORDINGS = Path(__file__).parent / "release"


def check_out(path: str, into: Path) -> Path:
    """Copies a folder of the released commit under `into`, and returns the copy."""
    command = ["git", "archive", COMMIT, path]
    run = subprocess.run(command, cwd=REPOSITORY, capture_output=True, check=False)
    if run.returncode != 0:
        raise FileNotFoundError(
            f"cannot take {path} from the released commit {COMMIT}. This test needs a clone with "
            f"its history: run `git fetch --unshallow`. Git said: {run.stderr.decode()}"
        )
    with tarfile.open(fileobj=io.BytesIO(run.stdout)) as archive:
        archive.extractall(into, filter="data")
    return into / path


def recorded(name: str) -> Any:
    return json.loads((RECORDINGS / f"{name}.json").read_text())


def record(name: str, entries: dict[str, Any]) -> None:
    """Writes one entry to a line."""
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    (RECORDINGS / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
