"""A section's rows as Markdown, aligned so that they also read well as they are printed."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean

from onnxnorm.support.text import significant

from .case import (
    COPY,
    CT2,
    FAST,
    GENAI,
    INT8,
    MNN,
    NUMPY,
    OF_PEAK,
    OPENVINO,
    OPENVINO_BF16,
    OURS,
    STOCK,
    STOCK_INT8,
    TORCH,
    VS_BF16,
    VS_COPY,
    VS_INT8,
    VS_PEER,
    Measurement,
    Row,
)

FULL_PRECISION_PEERS = (STOCK, OPENVINO, TORCH, NUMPY, CT2, MNN, GENAI)


class Table:
    def __init__(self, columns: Sequence[str], ratios: Sequence[str], cases: Sequence[str]) -> None:
        self._columns, self._ratios = columns, ratios
        self._widths = [
            max(map(len, (*cases, "geometric mean"))),
            len("threads"),
            *(9 if column == COPY else 22 for column in columns),
            *map(len, self._ratios),
        ]

    def header(self) -> list[str]:
        rule = ["-" * self._widths[0], *("-" * (width - 1) + ":" for width in self._widths[1:])]
        return [self._line(["case", "threads", *self._columns, *self._ratios]), self._line(rule)]

    def row(self, row: Row) -> str:
        cells = [_cell(row.measurements.get(column)) for column in self._columns]
        return self._line([row.case, str(row.threads), *cells, *self._ratio_cells([row])])

    def means(self, rows: Sequence[Row]) -> list[str]:
        """One line for each thread count."""
        lines = []
        for threads in dict.fromkeys(row.threads for row in rows):
            chosen = [row for row in rows if row.threads == threads]
            means = mean_speedups(chosen)
            cells = [f"{means[column]:.2f}x" if column in means else "" for column in self._columns]
            lines.append(self._line(["geometric mean", str(threads), *cells, *self._ratio_cells(chosen)]))
        return lines

    def _ratio_cells(self, rows: Sequence[Row]) -> list[str]:
        found = [_ratios(row) for row in rows]
        columns = ([ratios[name] for ratios in found if name in ratios] for name in self._ratios)
        return [f"{geometric_mean(values):.2f}" if values else "" for values in columns]

    def _line(self, cells: Sequence[str]) -> str:
        padded = (cell.rjust(width) for cell, width in zip(cells[1:], self._widths[1:], strict=True))
        return f"| {cells[0].ljust(self._widths[0])} | {' | '.join(padded)} |"


def mean_speedups(rows: Sequence[Row]) -> dict[str, float]:
    speedups = defaultdict(list)
    for row in rows:
        for column, measurement in row.measurements.items():
            speedups[column].append(measurement.speedup.value)
    if FAST in speedups:
        unchanged = (row.measurements for row in rows if FAST not in row.measurements)
        speedups[FAST] += [found[OURS].speedup.value if OURS in found else 1.0 for found in unchanged]
    return {column: geometric_mean(values) for column, values in speedups.items() if column != COPY}


def _cell(measurement: Measurement | None) -> str:
    if measurement is None:
        return ""
    seconds, speedup, error = measurement
    time = f"{significant(seconds * 1e6)} µs" if seconds < 1e-3 else f"{significant(seconds * 1e3)} ms"
    return time if error is None else f"{time} {speedup.value:5.2f}x {error:5.0e}"


def _ratios(row: Row) -> dict[str, float]:
    """How onnxnorm stands to the peers and to the limits."""
    speed = {column: measurement.speedup.value for column, measurement in row.measurements.items()}
    ratios = {}
    if FAST in speed and OPENVINO_BF16 in speed:
        ratios[VS_BF16] = speed[FAST] / speed[OPENVINO_BF16]
    if INT8 in speed:
        ratios[VS_INT8] = speed[INT8] / speed.get(STOCK_INT8, 1)
    if OURS in speed:
        ratios[VS_PEER] = speed[OURS] / max(speed.get(peer, 0) for peer in FULL_PRECISION_PEERS)
        if COPY in speed:
            ratios[VS_COPY] = speed[COPY] / speed[OURS]
        if row.peak_seconds:
            ratios[OF_PEAK] = row.peak_seconds / row.measurements[OURS].seconds
    return ratios
