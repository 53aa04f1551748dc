"""What a run measured, kept as one JSON file a run so that the matrix can be resumed."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from .runs import SEEDS, Run, Setting


@dataclass(frozen=True)
class Result:
    score: float
    loss: float
    """On the test set, as the score is."""
    fetches: int
    """Requests to the origin, prefetches included."""
    hits: float
    """The share of the reads after the first epoch that hit."""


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

    def seeds(self, setting: Setting, variant: str) -> list[Result]:
        """The result for every seed, or nothing while one is missing."""
        found = [result for seed in SEEDS if (result := self.get(Run(setting, variant, seed)))]
        return found if len(found) == len(SEEDS) else []

    def _path(self, run: Run) -> Path:
        return self._folder / f"{run.name}.json"
