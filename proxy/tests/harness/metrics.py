"""A snapshot of Prometheus text."""

import re

SAMPLE = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Metrics:
    def __init__(self, text: str) -> None:
        self.text = text
        self.samples: dict[str, list[tuple[dict[str, str], float]]] = {}
        for line in text.splitlines():
            if not line or line.startswith("#"):
                continue
            match = SAMPLE.fullmatch(line)
            if match is None:
                raise ValueError(f"not a Prometheus sample: {line!r}")
            name, labels, value = match.groups()
            series = self.samples.setdefault(name, [])
            series.append((dict(LABEL.findall(labels or "")), float(value)))

    def total(self, name: str, /, **labels: object) -> float:
        """Sums the series that carry these labels. An unknown metric is a KeyError."""
        return sum(
            value
            for found, value in self.samples[name]
            if all(found.get(label) == str(wanted) for label, wanted in labels.items())
        )
