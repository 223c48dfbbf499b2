"""Bar charts of speed-ups. matplotlib is an extra, so it is imported only to draw."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from textwrap import fill
from typing import NamedTuple

from ..support.errors import OnnxNormError
from ..support.text import printable, significant
from .results import Benchmark
from .timing import Ratio

_FORMATS = (".png", ".svg", ".pdf", ".jpg")
_COLOURS = ("#9aa0a6", "#0072b2", "#009e73", "#e69f00", "#cc79a7", "#d55e00", "#56b4e9", "#f0e442")


class Bar(NamedTuple):
    series: str
    speedup: Ratio
    caption: str


def require_plottable(path: Path) -> None:
    """Fails now if drawing to `path` would fail after the measurements."""
    if find_spec("matplotlib") is None:
        raise OnnxNormError("plotting needs matplotlib: pip install 'onnxnorm[plot]'")
    if path.suffix.lower() not in _FORMATS:
        raise OnnxNormError(f"a plot's name must end in one of {', '.join(_FORMATS)}, unlike {path}")


def plot_benchmark(benchmark: Benchmark, path: Path) -> None:
    groups = {
        case[0].case: [
            Bar(
                r.model,
                Ratio(r.speedup, *r.speedup_interval),
                f"{r.speedup:.2f}x   {significant(r.median_ms)} ms",
            )
            for r in case
        ]
        for case in benchmark.cases
    }
    plot_bars(
        groups, benchmark.title, f"speed-up over {benchmark.results[0].model}, with its 95% interval", path
    )


def plot_bars(groups: Mapping[str, Sequence[Bar]], title: str, label: str, path: Path) -> None:
    """Draws a cluster of horizontal bars for each group, a colour for each series."""
    require_plottable(path)
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    bars = [bar for group in groups.values() for bar in group]
    colours = dict(zip(dict.fromkeys(bar.series for bar in bars), cycle(_COLOURS)))
    with rc_context({"text.parse_math": False, "text.usetex": False}):  # names are text, even with a $
        figure = Figure((9, 1.6 + 0.26 * (len(bars) + len(groups))), layout="constrained")
        axes = figure.subplots()
        row, centres = 0, []
        for group in groups.values():
            centres.append(row + (len(group) - 1) / 2)
            for name, (value, low, high), caption in group:
                axes.barh(row, value, 0.85, xerr=[[value - low], [high - value]], color=colours[name])
                axes.annotate(caption, (high, row), (5, 0), textcoords="offset points", va="center", size=9)
                row += 1
            row += 1
        axes.axvline(1, color="#c8c8c8", linewidth=0.8, zorder=0)
        axes.set_yticks(centres, [fill(printable(name), 34) for name in groups])
        axes.set(xlabel=printable(label), xlim=(0, 1.25 * max(bar.speedup.high for bar in bars)))
        figure.suptitle(fill(printable(title), 85))
        axes.set_ylim(row - 1, -1)
        axes.spines[["top", "right"]].set_visible(False)
        keys = [Patch(color=colour) for colour in colours.values()]
        figure.legend(keys, map(printable, colours), loc="outside lower center", ncols=3, frameon=False)
        figure.savefig(path, dpi=130)
