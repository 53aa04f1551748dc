"""What a run measured, kept as one JSON file a run so that the matrix can be resumed."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from .runs import SEEDS, Run


@dataclass(frozen=True)
class Result:
    accuracy: float
    hits: list[float]
    """The share of each epoch's reads that hit."""
    fetches: list[int]
    """Origin fetches in each epoch, prefetches included."""
    coverage: float
    """The share of the images drawn at all."""
    late_coverage: float
    """The same, from the third epoch on."""
    cached: int
    """Objects in the cache at the end."""
    order: str
    """A digest of all the draws and weights."""
    build: str
    """A digest of the proxy's binary."""


class Results:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def get(self, run: Run) -> Result | None:
        path = self._path(run)
        return Result(**json.loads(path.read_text())) if path.exists() else None

    def put(self, run: Run, result: Result) -> None:
        draft = self._path(run).with_suffix(".draft")
        draft.write_text(json.dumps(asdict(result)))
        draft.replace(self._path(run))

    def forget(self, run: Run) -> None:
        self._path(run).unlink(missing_ok=True)

    def seeds(self, run: Run) -> list[Result]:
        """The run's result for every seed, or nothing while one is missing."""
        found = [result for seed in SEEDS if (result := self.get(replace(run, seed=seed)))]
        return found if len(found) == len(SEEDS) else []

    def _path(self, run: Run) -> Path:
        return self._folder / f"{run.name}.json"
