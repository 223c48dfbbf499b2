"""Products with a side so short that tiles would be mostly padding, or packing most of the work."""

from ...jit import (
    CACHE_LINE,
    DType,
    Pointer,
    Value,
    Variable,
    branch,
    ceil_div,
    groups,
    lanes_of,
    lift,
    loop,
    maximum,
    minimum,
    parallel,
    round_up,
    stack,
    subroutine,
    totals,
    vectors,
    when,
)
from ...ops.packing import PANEL
from ..resources import STREAMING_ROWS, TASK_WORK, WANTED_TASKS, Resources
from .block import Lines, Patch
from .epilogue import Layer
from .gemm import Extents
from .panels import Panels, copy_transposed
from .weights import Matrix

FEW_ROWS = 3
BREADTH = 1024  # columns whose sums stay in the first-level cache
STREAMS = 8  # rows of a matrix that are read side by side
SHORT_ROW = 256
AHEAD = 32  # rows
THIN_COLUMNS = 2 * PANEL
COPY_ROWS = 14  # turning W takes as long as the products of so many rows
THIN_DEPTH = 512  # features of so many rows that stay in the first-level cache


def few_rows(resources: Resources, x: Pointer, rows: Value, right: Matrix, layer: Layer) -> None:
    """Y has one to `FEW_ROWS` rows, and is not empty."""
    w, depth, columns = right[:3]
    breadth = round_up(ceil_div(columns, ceil_div(columns, BREADTH)), PANEL)
    worthwhile = STREAMING_ROWS * depth * columns >= 2 * TASK_WORK
    for task in parallel(resources.pool, ceil_div(columns, breadth), worthwhile):
        first, sums = task * breadth, stack(x.arithmetic, FEW_ROWS * BREADTH + PANEL)
        count, out, left = minimum(columns - first, breadth), Lines(sums, lift(BREADTH)), Lines(x, depth)
        for transposed in branch(right.transposed):
            if transposed:
                dot_rows(out, left, rows, Lines(w + first * depth, depth), count, depth)
            else:
                mix_rows(out, left, rows, Lines(w + first, columns), depth, count)
        layer.write(Patch(lift(0), rows, first, count), out)


def is_thin(extents: Extents, dtype: DType) -> Value:
    """Whether vectors along K save more padding than their sums and the copy of W cost."""
    rows, depth, columns = extents
    padded = round_up(columns, lanes_of(dtype))
    work = columns * (depth + 2 * lanes_of(dtype)) * (rows + COPY_ROWS)
    return (columns < THIN_COLUMNS) & (10 * work < 9 * padded * depth * rows)


def few_columns(resources: Resources, x: Pointer, extents: Extents, panels: Panels, layer: Layer) -> None:
    """For a product that `is_thin`."""
    (rows, depth, columns), dtype = extents, x.arithmetic
    stride = round_up(depth, PANEL) | PANEL
    turned = Lines(resources.allocate(dtype, THIN_COLUMNS * stride), stride)
    for column in loop(0, columns, PANEL):
        copy_transposed(
            turned.at(column),
            stride,
            panels.at(0, column),
            lift(PANEL),
            depth,
            minimum(columns - column, PANEL),
        )
    share = round_up(maximum(ceil_div(TASK_WORK // 2, depth * columns), rows // WANTED_TASKS), STREAMS)
    for task in parallel(resources.pool, ceil_div(rows, share), rows > share):
        stop = minimum((task + 1) * share, rows)
        for top in loop(task * share, stop, STREAMS):
            count = minimum(stop - top, STREAMS)
            dots, sums = (stack(dtype, (THIN_COLUMNS + 1) * PANEL) for _ in range(2))
            sums.clear(STREAMS * THIN_COLUMNS)
            for k in loop(0, depth, THIN_DEPTH):
                left, matrix = turned._replace(start=turned.start + k), Lines(x + top * depth + k, depth)
                dot_rows(
                    Lines(dots, lift(STREAMS)), left, columns, matrix, count, minimum(depth - k, THIN_DEPTH)
                )
                for column in loop(columns):
                    for row in range(STREAMS):
                        sums[row * THIN_COLUMNS + column] += dots[column * STREAMS + row]
            layer.write(Patch(top, count, lift(0), columns), Lines(sums, lift(THIN_COLUMNS)))


@subroutine
def dot_rows(out: Lines, x: Lines, count: Value, matrix: Lines, rows: Value, columns: Value) -> None:
    """`out = x @ matrix.T`, for `count` rows of `x`. Those of `out` are padded to a multiple of `STREAMS`."""
    dtype = out.start.dtype
    for top in loop(0, rows, STREAMS):
        _anticipate(matrix, top, columns)
        lines = [matrix.at(minimum(top + row, rows - 1)).opaque() for row in range(STREAMS)]
        for group in groups(count, FEW_ROWS):
            # Rows that share their loads take fewer lines at a time, so that the sums fit in registers.
            side = STREAMS if len(group) == 1 else STREAMS // 2
            for first in range(0, STREAMS, side):
                sums = [[Variable(lift(0, dtype, lanes_of(dtype))) for _ in range(side)] for _ in group]
                for lanes in vectors(columns, dtype):
                    factors = [x.at(index)[lanes] for index in group]
                    for across, line in enumerate(lines[first : first + side]):
                        vector = line[lanes]
                        for row, factor in zip(sums, factors, strict=True):
                            row[across].value += factor * vector
                for index, row in zip(group, sums, strict=True):
                    _store_totals(out.at(index) + top + first, [total.value for total in row])


def _anticipate(matrix: Lines, top: Value, columns: Value) -> None:
    """Short rows that are read side by side are no stream that the hardware would see."""
    with when(columns <= SHORT_ROW):
        for row in loop(top + AHEAD, top + AHEAD + STREAMS):
            for k in loop(0, columns, CACHE_LINE // matrix.start.dtype.size):
                (matrix.at(row) + k).prefetch()


def _store_totals(out: Pointer, sums: list[Value]) -> None:
    step = min(len(sums), sums[0].lanes)
    for first in range(0, len(sums), step):
        (out + first).store(totals(sums[first : first + step]))


@subroutine
def mix_rows(out: Lines, x: Lines, count: Value, matrix: Lines, rows: Value, columns: Value) -> None:
    """`out = x @ matrix`, for `count` rows of `x`."""
    for index in loop(count):
        out.at(index).clear(columns)
    for group in groups(rows, STREAMS):
        _anticipate(matrix, group[0], columns)
        for index in loop(count):
            terms = [(x.at(index)[row], matrix.at(row)) for row in group]
            for lanes in vectors(columns, out.start.dtype):
                first, *others = (factor * line[lanes] for factor, line in terms)
                out.at(index)[lanes] += sum(others, first)
