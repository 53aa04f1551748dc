"""The table of one workload, and the serial share that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from comparison.rounds import ratios, spread

from .load import Round

# Above this share of its CPUs, the load or a thread may be what holds the rate down.
SATURATED = 0.9
FEWEST_ROUNDS = 3


@dataclass(frozen=True)
class Series:
    cpus: int
    proxies: int
    rounds: list[Round] = field(default_factory=list)

    @property
    def rates(self) -> list[float]:
        return [it.rate for it in self.rounds]

    @property
    def load_busy(self) -> float:
        return median(it.load_busy for it in self.rounds)

    @property
    def busiest_thread(self) -> tuple[float, str]:
        """Its share of one CPU, and its name."""
        names = {name for it in self.rounds for name in it.threads}
        shares = [(median(it.threads.get(name, 0) for it in self.rounds), name) for name in names]
        return max(shares, default=(0, ""))

    def speedups(self, first: "Series") -> list[float]:
        return ratios(self.rates, first.rates)


def serial_share(speedup: float, ideal: float) -> float:
    """Amdahl's law, solved for the share of the work that does not run in parallel."""
    return (1 / speedup - 1 / ideal) / (1 - 1 / ideal)


def table(series: Sequence[Series]) -> str:
    lines = [
        "| CPUs | Objects/s | Speed-up (range) | CPU µs each | Proxy busy | Load busy "
        "| Busiest other thread | Evictions each |",
        "| --- |" + " ---: |" * 7,
    ]
    for it in series:
        share, thread = it.busiest_thread
        cells = [
            str(it.cpus) if it.proxies == 1 else f"{it.proxies} proxies of 1",
            f"{median(it.rates):,.0f}",
            spread(it.speedups(series[0])),
            f"{median(1e6 * each.proxy_busy / each.rate for each in it.rounds):.1f}",
            f"{median(each.proxy_busy for each in it.rounds) / it.cpus:.0%}",
            f"{it.load_busy:.0%}",
            f"`{thread}` {share:.0%}" if share else "none",
            f"{median(each.evictions for each in it.rounds):.2f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def conclusion(series: Sequence[Series]) -> str:
    """Compares the largest proxy with the control, which shares only the machine's own limits."""
    if len(series) == 1:
        return "With one CPU for the proxy, no serial share can be measured."
    first, *_, shared, control = series
    speedup, ideal = (median(it.speedups(first)) for it in (shared, control))
    text = f"Serial share on {shared.cpus} CPUs: {serial_share(speedup, shared.cpus):.1%} in all"
    if ideal <= 1:
        return f"{text}. Separate proxies were no faster than one, so the machine is the limit."
    own = serial_share(speedup, ideal)
    text += f", and {own:.1%} against separate proxies."
    share, thread = shared.busiest_thread
    if share > SATURATED:
        return (
            f"{text} `{thread}` is full, so the ceiling is {median(shared.rates) / share:,.0f}/s."
        )
    if shared.load_busy > SATURATED:
        return f"{text} The load's CPUs were full, so no ceiling follows."
    if len(shared.rounds) < FEWEST_ROUNDS or max(shared.rates) >= min(control.rates):
        return f"{text} That may be noise, so no ceiling follows."
    ceiling = median(first.rates) / own
    return f"{text} The ceiling is {1 / own:.1f} times one CPU, or {ceiling:,.0f} objects/s."
