"""The command `bench`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ..support.errors import OnnxNormError
from ..support.text import significant
from . import options
from .console import progress_line, say, tabulate, write_json

if TYPE_CHECKING:
    from ..bench import Benchmark, Result

_INTERRUPTED = 130
_PROFILE_ROWS = 12


def bench(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="The first is the baseline.")],
    inputs: options.Inputs = None,
    dim: Annotated[
        list[str] | None, Option(metavar="NAME=N,...", help="Sizes to try for an open dimension. Repeatable.")
    ] = None,
    shape: Annotated[
        list[str] | None, Option(metavar="NAME=AxB,...", help="Shapes to try for an input. Repeatable.")
    ] = None,
    padding: Annotated[
        float, Option(metavar="SHARE", help="Generate texts of mixed lengths, so that this share is padding.")
    ] = 0.0,
    skip_padding: options.SkipPadding = False,
    threads: Annotated[
        str, Option(metavar="N,...", help="Thread counts to try; 0 is onnxruntime's own.")
    ] = "0",
    budget: Annotated[float, Option(metavar="SECONDS", help="How long to time each case.")] = 4.0,
    profile: Annotated[bool, Option("--profile", help="Show the time by operator type.")] = False,
    json: Annotated[
        Path | None, Option(metavar="FILE", help="Write the results there; - prints them.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the speed-ups there.")] = None,
    min_speedup: Annotated[
        float | None, Option(metavar="X", help="Fail unless every model is X times as fast as the baseline.")
    ] = None,
) -> None:
    """Time models side by side, or one against its conversions."""
    from ..bench import Interrupted, benchmark
    from ..bench.plot import plot_benchmark, require_plottable

    for path in filter(None, (json, plot)):
        if path.is_dir() or not path.parent.is_dir():
            raise OnnxNormError(f"cannot write {path}: it must be a file in a folder that exists")
    if plot:
        require_plottable(plot)

    interrupted = False
    try:
        with progress_line() as progress:
            report = benchmark(
                *models,
                inputs=inputs,
                dims=options.assignments("--dim", dim, options.several(options.size)),
                shapes=options.assignments("--shape", shape, options.several(options.shape)),
                padding=padding,
                skip_padding=skip_padding,
                threads=options.several(options.size)(threads),
                budget=budget,
                profile=profile,
                progress=progress,
            )
    except Interrupted as interruption:
        report, interrupted = interruption.finished, True

    if report.results:
        if str(json) != "-":
            _show(report)
        if json:
            write_json(report.to_dict(), json)
        if plot:
            plot_benchmark(report, plot)
    if interrupted:
        say(f"Interrupted. Cases finished: {len(report.cases)}.", "yellow", stderr=True)
        raise Exit(_INTERRUPTED)
    if min_speedup is not None:
        _require_speedup(report, min_speedup)


def _show(report: "Benchmark") -> None:
    say(report.title, "dim")
    if report.defaults:
        sizes = ", ".join(f"{name}={size}" for name, size in report.defaults.items())
        say(f"Default sizes, which --dim changes: {sizes}")
    for note in report.notes:
        say(note)
    header = ("model", "median ms", "p95 ms", "runs/s", "speed-up", "95% interval", "error", "load ms", "MB")
    for case in report.cases:
        say()
        say(case[0].case, "bold")
        tabulate(header, map(_row, case))
        for result in case[1:]:
            if result.within_noise:
                say(f"The difference between {result.model} and {case[0].model} is within the noise.")
        if case[0].profile is not None:
            say()
            _show_profiles(case)


def _row(result: "Result") -> list[str]:
    low, high = result.speedup_interval
    error = "n/a" if result.error is None else f"{result.error:.1e}"
    return [
        result.model,
        *map(significant, (result.median_ms, result.p95_ms, result.throughput)),
        f"{result.speedup:.2f}x",
        *(("baseline", "") if result.baseline else (f"{low:.2f}-{high:.2f}", error)),
        f"{result.load_ms:,.0f}",
        f"{result.memory_mb:,.0f}",
    ]


def _show_profiles(case: "list[Result]") -> None:
    profiles = [result.profile or {} for result in case]
    times = {name: [profile.get(name, 0.0) for profile in profiles] for known in profiles for name in known}
    ranked = sorted(times.items(), key=lambda item: max(item[1]), reverse=True)
    rows = ranked[:_PROFILE_ROWS]
    if rest := [row for _, row in ranked[_PROFILE_ROWS:]]:
        rows.append((f"{len(rest)} others", [sum(column) for column in zip(*rest, strict=True)]))
    rows.append(("total", [sum(profile.values()) for profile in profiles]))
    tabulate(
        ["ms by operator", *(result.model for result in case)],
        ([name, *(f"{time:.3f}" if time else "" for time in row)] for name, row in rows),
    )


def _require_speedup(report: "Benchmark", minimum: float) -> None:
    compared = [result for result in report.results if not result.baseline] or report.results
    worst = min(compared, key=lambda result: result.speedup)
    if not worst.speedup >= minimum:
        raise OnnxNormError(
            f"{worst.model} reaches {worst.speedup:.2f}x with {worst.case}, below --min-speedup {minimum:g}"
        )
