"""Markdown tables, printed a row at a time."""

from collections.abc import Sequence


def begin(title: str, labels: Sequence[str], figures: Sequence[str]) -> None:
    print(f"\n**{title}**\n")
    row(*labels, *figures)
    row(*["---"] * len(labels), *["---:"] * len(figures))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
