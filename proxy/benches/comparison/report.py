"""The comparison's table and chart. Every figure is the median of the rounds."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from .load import Latency, Round
from .rounds import ratios, spread

TITLES = {
    "batch": "Awning, `/batch`",
    "awning": "Awning",
    "nginx": "nginx, static",
    "nginx-cache": "nginx, caching proxy",
    "varnish": "Varnish",
    "minio": "MinIO",
    "hyper": "hyper alone",
    "bare": "Bare socket loop",
}
BASELINE = "nginx"
COLUMNS = [
    "Objects/s",
    "Per CPU-second",
    "Ratio to nginx (range)",
    "With the client's CPU",
    "p50 / p99 ms, flat out",
    "p50 / p99 ms, equal load",
]
COLOURS = {"awning": "#0072b2", "batch": "#0072b2", "hyper": "#d0d0d0", "bare": "#d0d0d0"}
BETWEEN_MARKERS = re.compile(r"(?<=<!-- hits -->\n).*?(?=<!-- /hits -->)", re.DOTALL)


@dataclass
class Series:
    """One server's rounds at one size."""

    rounds: list[Round] = field(default_factory=list)
    paced: list[Latency] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return median(it.rate for it in self.rounds)

    @property
    def cpu_rates(self) -> list[float]:
        return [it.cpu_rate for it in self.rounds]


@dataclass
class Result:
    size: str
    objects: int
    series: dict[str, Series]
    equal_load: float = 0
    copies: list[float] = field(default_factory=list)
    """Each round's plain copies a CPU-second."""

    @property
    def title(self) -> str:
        return re.sub(r"\d+", r"\g<0> ", self.size)

    def ratios(self, name: str) -> list[float]:
        """Objects per CPU-second over nginx's, round by round."""
        return ratios(self.series[name].cpu_rates, self.series[BASELINE].cpu_rates)

    def joint_ratio(self, name: str) -> float:
        ours, theirs = (
            [it.joint_rate for it in self.series[who].rounds] for who in (name, BASELINE)
        )
        return median(ratios(ours, theirs))


def percentiles(latencies: list[Latency]) -> str:
    if not latencies:
        return ""
    p50, p99 = median(it.p50_ms for it in latencies), median(it.p99_ms for it in latencies)
    return " / ".join(f"{value:.{3 if value < 1 else 1}f}" for value in (p50, p99))


def table(result: Result) -> str:
    lines = [
        f"**{result.title}**, {result.objects:,} objects. "
        f"Equal load is {result.equal_load:,.0f} requests a second.",
        "",
        f"| Server | {' | '.join(COLUMNS)} |",
        f"| --- |{' ---: |' * len(COLUMNS)}",
    ]
    for name, series in result.series.items():
        cells = [
            TITLES[name],
            f"{series.rate:,.0f}",
            f"{median(series.cpu_rates):,.0f}",
            spread(result.ratios(name)),
            f"{result.joint_ratio(name):.2f}",
            percentiles([it.latency for it in series.rounds]),
            percentiles(series.paced),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    limit = spread(ratios(result.copies, result.series[BASELINE].cpu_rates))
    lines.append(f"| A plain copy | | {median(result.copies):,.0f} | {limit} | | | |")
    return "\n".join(lines) + "\n"


def conditions_table(conditions: dict[str, list[Result]]) -> str:
    lines = [
        "**Awning's ratio to nginx** in other conditions.",
        "",
        "| Condition | Size | Ratio (range) | With the client's CPU |",
        "| --- | --- | ---: | ---: |",
    ]
    for title, results in conditions.items():
        for it in results:
            figures = f"{spread(it.ratios('awning'))} | {it.joint_ratio('awning'):.2f}"
            lines.append(f"| {title} | {it.title} | {figures} |")
    return "\n".join(lines) + "\n"


def rewrite(page: Path, tables: str) -> None:
    text, count = BETWEEN_MARKERS.subn(lambda _: f"\n{tables}\n", page.read_text())
    if count != 1:
        raise SystemExit(f"{page} needs one <!-- hits --> line, and <!-- /hits --> after it")
    page.write_text(text)


def draw(path: Path, results: list[Result]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3), layout="constrained")
    panels = figure.subplots(1, len(results), sharex=True, sharey=True, squeeze=False)[0]
    for axes, result in zip(panels, results, strict=True):
        # /batch would flatten every other bar, so only the table has it.
        for name in (name for name in result.series if name != "batch"):
            rounds, label = result.ratios(name), TITLES[name]
            axes.barh(label, median(rounds), color=COLOURS.get(name, "#8c8c8c"))
            axes.plot([min(rounds), max(rounds)], [label, label], color="black", linewidth=1)
            place = {"xytext": (4, 0), "textcoords": "offset points", "va": "center"}
            axes.annotate(f"{median(rounds):.2f}", (max(rounds), label), **place)
        axes.set_title(result.title)
        axes.margins(x=0.18)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    label = (
        "Hits per server CPU-second, as a ratio to static nginx (median and range of the rounds)"
    )
    figure.supxlabel(label, fontsize="medium")
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.hashsalt": "awning", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
