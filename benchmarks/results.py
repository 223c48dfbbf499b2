"""Every measurement, in a CSV file that a run updates."""

import csv
from pathlib import Path

from onnxnorm.bench.timing import Ratio

from .case import Measurement, Row

Results = dict[str, list[Row]]
"""By the title of the section."""
_FIELDS = ("section", "case", "threads", "contender", "seconds", "speedup", "error", "seconds_at_peak")


def merged(old: Results, new: Results) -> Results:
    """A new row takes the place of the one with its case and threads."""
    return {
        title: list({row[:2]: row for row in (*old.get(title, ()), *new.get(title, ()))}.values())
        for title in old | new
    }


def read(path: Path) -> Results:
    results: Results = {}
    _, *lines = csv.reader(path.read_text("utf-8").splitlines()) if path.exists() else [()]
    for title, case, threads, contender, seconds, speedup, error, at_peak in lines:
        rows = results.setdefault(title, [])
        if not rows or rows[-1][:2] != (case, int(threads)):
            rows.append(Row(case, int(threads), {}, float(at_peak or 0)))
        rows[-1].measurements[contender] = Measurement(
            float(seconds), Ratio(*[float(speedup)] * 3), float(error) if error else None
        )
    return results


def write(path: Path, results: Results) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_FIELDS)
        for title, rows in results.items():
            for case, threads, measurements, at_peak in rows:
                for contender, (seconds, speedup, error) in measurements.items():
                    numbers = (seconds, speedup.value, error, at_peak or None)
                    writer.writerow(
                        [
                            title,
                            case,
                            threads,
                            contender,
                            *("" if it is None else f"{it:.3g}" for it in numbers),
                        ]
                    )
