"""Sums the results up in the performance page, between two markers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from onnxnorm.bench.machine import cpu_name
from onnxnorm.bench.plot import Bar, plot_bars
from onnxnorm.bench.timing import Ratio

from . import results
from .case import COPY, FAST, INT8, OURS, STOCK, Row
from .tables import FULL_PRECISION_PEERS, mean_speedups

_PRECISIONS = {OURS: "default", FAST: "`fast`", INT8: "`int8`"}
_PEERS = "best float32 peer", "best narrower peer"


def write_page(
    page: Path, target: str | None, method: str, new: results.Results, of_models: Collection[str]
) -> None:
    """A chosen target has markers and files of its own. Missing markers are added at the end."""
    suffix = f"-{target}" if target else ""
    table, plot = (page.with_name(f"{page.stem}{suffix}{kind}") for kind in (".csv", ".png"))
    results.write(table, known := results.merged(results.read(table), new))
    operators = {title: rows for title, rows in known.items() if title not in of_models}
    parts = [f"{method} [All results]({table.name}), with times and errors."]
    if groups := _bars({title: rows for title, rows in known.items() if title in of_models}):
        plot_bars(groups, cpu_name(), "speed-up over onnxruntime on one thread, geometric mean", plot)
        parts.append(f"![Mean speed-ups over onnxruntime]({plot.name})")
    for title in (title for title in known if title in of_models):
        cases = {row.case: [it for it in known[title] if it.case == row.case] for row in known[title]}
        parts.append(_summary(title, cases))
    parts += [_summary("Operators, geometric means", operators)] * bool(operators)

    start, end = f"<!-- benchmarks{suffix} -->", f"<!-- /benchmarks{suffix} -->"
    before, _, rest = (page.read_text("utf-8") if page.exists() else "").partition(start)
    body = "\n\n".join(parts)
    page.write_text(f"{before}{start}\n{body}\n{end}" + (rest.partition(end)[2] or "\n"), "utf-8")


def _summary(title: str, groups: Mapping[str, Sequence[Row]]) -> str:
    """A line for each group of rows, with its speed-ups at each number of threads."""
    lines = {name: _cells(rows) for name, rows in groups.items()}
    columns = [it for it in (*_PRECISIONS.values(), *_PEERS) if any(it in line for line in lines.values())]
    rule = ["---", *("---" if column in _PEERS else "---:" for column in columns)]
    table = [
        [title, *columns],
        rule,
        *([name, *(line.get(it, "") for it in columns)] for name, line in lines.items()),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in table)


def _cells(rows: Sequence[Row]) -> dict[str, str]:
    counts = dict.fromkeys(row.threads for row in rows)
    means = [mean_speedups([row for row in rows if row.threads == threads]) for threads in counts]

    def figures(contender: str) -> str:
        return " / ".join(f"{each[contender]:.2f}" for each in means if contender in each)

    def best(contenders: Iterable[str]) -> str:
        name = max(contenders, key=means[0].__getitem__, default="")
        return name and f"{name} {figures(name)}"

    peers = [it for it in means[0] if not it.startswith(OURS) and it not in (STOCK, COPY)]
    found = {label: figures(contender) for contender, label in _PRECISIONS.items()}
    for label, is_full in zip(_PEERS, (True, False), strict=True):
        found[label] = best(it for it in peers if (it in FULL_PRECISION_PEERS) == is_full)
    return {label: text for label, text in found.items() if text}


def _bars(sections: results.Results) -> dict[str, list[Bar]]:
    groups = {}
    for title, rows in sections.items():
        means = mean_speedups([row for row in rows if row.threads == rows[0].threads])
        chosen = (name for name in (STOCK, *_PRECISIONS) if name in means)
        groups[title] = [Bar(name, Ratio(*[means[name]] * 3), f"{means[name]:.2f}x") for name in chosen]
    return groups
