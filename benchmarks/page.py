"""Puts a run's tables and plot into the performance page, between two markers."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from onnxnorm.bench.machine import cpu_name
from onnxnorm.bench.plot import Bar, plot_bars
from onnxnorm.bench.timing import Ratio

from .case import STOCK, Row
from .tables import mean_speedups


def write_page(page: Path, target: str | None, lines: Sequence[str], rows: Mapping[str, list[Row]]) -> None:
    """A run with a chosen target has markers and a plot of its own. Missing markers are added at the end."""
    suffix = f"-{target}" if target else ""
    if groups := _bars(rows):
        plot = page.with_name(f"{page.stem}{suffix}.png")
        plot_bars(groups, cpu_name(), "speed-up over onnxruntime, geometric mean", plot)
        lines = [f"![Mean speed-ups over onnxruntime]({plot.name})", "", *lines]

    start, end = f"<!-- benchmarks{suffix} -->", f"<!-- /benchmarks{suffix} -->"
    before, _, rest = (page.read_text("utf-8") if page.exists() else "").partition(start)
    after = rest.partition(end)[2] or "\n"
    page.write_text("\n".join([before + start, *lines, end + after]), "utf-8")


def _bars(sections: Mapping[str, list[Row]]) -> dict[str, list[Bar]]:
    groups = {}
    for title, rows in sections.items():
        for threads in dict.fromkeys(row.threads for row in rows if STOCK in row.measurements):
            means = mean_speedups([row for row in rows if row.threads == threads])
            bars = [Bar(column, Ratio(mean, mean, mean), f"{mean:.2f}x") for column, mean in means.items()]
            groups[f"{title}, {threads} thread{'s' * (threads > 1)}"] = bars
    return groups
