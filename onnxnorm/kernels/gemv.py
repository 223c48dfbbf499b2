"""One row times a matrix. Packing the matrix would be most of the work, so it is read where it lies."""

from ..jit import (
    Pointer,
    Value,
    Variable,
    branch,
    ceil_div,
    lanes_of,
    lift,
    loop,
    minimum,
    parallel,
    round_up,
    stack,
    vectors,
)
from ..ops.schema import PANEL
from .epilogue import Epilogue, Patch
from .gemm import STREAMING_ROWS, TASK_WORK
from .operands import Matrix, Shape
from .plan import UNROLL
from .resources import Resources

BREADTH = 1024  # columns whose sums stay in the first-level cache
STREAMS = 8  # rows of the matrix that are read side by side


def gemv(resources: Resources, shape: Shape, x: Pointer, right: Matrix, epilogue: Epilogue) -> None:
    """Y is one row, and not empty."""
    _, depth, columns = shape
    breadth = round_up(ceil_div(columns, ceil_div(columns, BREADTH)), PANEL)
    worthwhile = STREAMING_ROWS * depth * columns >= 2 * TASK_WORK
    for task in parallel(resources.pool, ceil_div(columns, breadth), worthwhile):
        first, sums = task * breadth, stack(x.arithmetic, BREADTH)
        count = minimum(columns - first, breadth)
        for transposed in branch(right.transposed):
            if transposed:
                dot_rows(sums, x, right.w + first * depth, depth, count, depth)
            else:
                mix_rows(sums, x, right.w + first, columns, depth, count)
        epilogue.write(Patch(lift(0), lift(1), first, count, columns), sums)


def dot_rows(out: Pointer, x: Pointer, matrix: Pointer, stride: Value, rows: Value, columns: Value) -> None:
    """`out = matrix @ x`."""
    width = lanes_of(out.dtype)
    for row in loop(rows):
        sums = Variable(lift(0, out.dtype, width))
        for lanes in vectors(columns, out.dtype, UNROLL):
            sums.value += (x[lanes] * (matrix + row * stride)[lanes]).fold(lanes=width)
        out[row] = sums.value.fold()


def mix_rows(out: Pointer, x: Pointer, matrix: Pointer, stride: Value, rows: Value, columns: Value) -> None:
    """`out = x @ matrix`."""
    out.clear(columns)
    grouped = rows & -STREAMS
    for start, stop, count in ((lift(0), grouped, STREAMS), (grouped, rows, 1)):
        for top in loop(start, stop, count):
            terms = [(x[top + row], matrix + (top + row) * stride) for row in range(count)]
            for lanes in vectors(columns, out.dtype):
                first, *others = (factor * line[lanes] for factor, line in terms)
                out[lanes] += sum(others, first)
