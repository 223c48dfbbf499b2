"""Puts a run's tables and plot into the performance page, between two markers."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from onnxnorm.bench.machine import cpu_name
from onnxnorm.bench.plot import Bar, plot_bars
from onnxnorm.bench.timing import Ratio

from .case import STOCK, Row
from .tables import mean_speedups


def write_page(page: Path, target: str | None, lines: Sequence[str], rows: Mapping[str, list[Row]]) -> None:
    """A run with a chosen target has markers and a plot of its own. Missing markers are added at the end.

    Tables that were not made again stay, and so then does the plot.
    """
    suffix = f"-{target}" if target else ""
    start, end = f"<!-- benchmarks{suffix} -->", f"<!-- /benchmarks{suffix} -->"
    before, _, rest = (page.read_text("utf-8") if page.exists() else "").partition(start)
    old, _, after = rest.partition(end)
    (_, *kept), (method, *made) = (text.strip().split("\n\n### ") for text in (old, "\n".join(lines)))
    tables = {table.partition("\n")[0]: table for table in (*kept, *made)}
    plot = page.with_name(f"{page.stem}{suffix}.png")
    if len(tables) == len(made) and (groups := _bars(rows)):
        plot_bars(groups, cpu_name(), "speed-up over onnxruntime, geometric mean", plot)
    picture = f"![Mean speed-ups over onnxruntime]({plot.name})\n\n" * plot.exists()
    body = "\n\n### ".join([picture + method, *tables.values()])
    page.write_text(f"{before}{start}\n{body}\n{end}" + (after or "\n"), "utf-8")


def _bars(sections: Mapping[str, list[Row]]) -> dict[str, list[Bar]]:
    groups = {}
    for title, rows in sections.items():
        for threads in dict.fromkeys(row.threads for row in rows if STOCK in row.measurements):
            means = mean_speedups([row for row in rows if row.threads == threads])
            bars = [Bar(column, Ratio(mean, mean, mean), f"{mean:.2f}x") for column, mean in means.items()]
            groups[f"{title}, {threads} thread{'s' * (threads > 1)}"] = bars
    return groups
