"""The loops around the micro-kernel, for every layout and precision.

A task owns some rows and some strips of columns. It takes each strip a block of W at a time: the block stays
in cache while the rows pass under it, and the next is prefetched. Blocks are summed apart and then added,
which also keeps rounding errors small.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..jit import (
    Lanes,
    Pointer,
    Value,
    Variable,
    branch,
    ceil_div,
    clamp,
    current_target,
    lanes_of,
    lift,
    loop,
    maximum,
    minimum,
    parallel,
    round_up,
    select,
    size_of,
    stack,
    when,
)
from ..ops.schema import BLOCK, PANEL
from .epilogue import Epilogue, Patch
from .operands import Left, Matrix, Packed, QuantizedLeft, Shape, Strip
from .resources import Resources
from .tile import multiply_tile, strip_width, tallest_tile, tiles

MOST_TILES = 32  # that pass under one block of W
FEWEST_TILES = 8  # unless W is so small that reading it again costs nothing
CACHED_WEIGHTS = 1 << 16
WANTED_TASKS = 16
TASK_WORK = 1 << 18  # multiplications that are worth handing to another thread
STREAMING_ROWS = 4  # fewer rows take as long as this many: reading W is the work


class Task(NamedTuple):
    top: Value
    bottom: Value
    start: Value
    stop: Value


def gemm(resources: Resources, shape: Shape, left: Left, right: Packed | Matrix, epilogue: Epilogue) -> None:
    """Y has at least one element."""
    dtype = epilogue.y.arithmetic
    tallest, width = current_target().tile[0], strip_width(dtype)
    for first in loop(0, shape.rows, left.slab):
        slab = shape._replace(rows=minimum(shape.rows - first, left.slab))
        left.prepare(first, slab.rows)
        for task in _tasks(resources, slab, width):
            sums = stack(dtype, MOST_TILES * tallest * width)
            # The tiles share out the prefetching of the next block. A lone one leaves it to the hardware.
            sharing = ceil_div(task.bottom - task.top, tallest)
            pace = select(sharing > 1, ceil_div(PANEL * size_of(right.w.dtype), sharing), 0)
            for column in loop(task.start, task.stop, width):
                for k in loop(0, maximum(shape.depth, 1), right.block):
                    strip, last = right.strip(shape, column, k), k + right.block >= shape.depth
                    ahead = Variable(select(sharing > 1, strip.following, 0))
                    for row, rows in tiles(task.top, task.bottom, strip.columns, dtype):
                        totals = sums + (row - task.top) * width
                        patch = Patch(first + row, rows, column, strip.columns, shape.columns)
                        with when(last & (shape.columns > width)):
                            epilogue.prefetch(patch)
                        _add_block(totals, left, row, rows, k, strip, ahead.value, pace)
                        ahead.value += pace * strip.words
                        with when(last):
                            epilogue.write(patch, totals)


def _tasks(resources: Resources, shape: Shape, width: int) -> Iterator[Task]:
    tallest = current_target().tile[0]
    layers, strips = ceil_div(shape.rows, tallest), ceil_div(shape.columns, width)
    fewest = select(shape.depth * shape.columns <= CACHED_WEIGHTS, 2, FEWEST_TILES)
    for_threads = clamp(layers // fewest, 1, ceil_div(WANTED_TASKS, strips))
    parts = maximum(for_threads, ceil_div(layers, MOST_TILES))
    height = round_up(ceil_div(shape.rows, parts), select(strips > 1, tallest, tallest_tile()))
    strip_work = maximum(minimum(height, shape.rows), STREAMING_ROWS) * (shape.depth + PANEL) * width
    breadth = ceil_div(TASK_WORK, strip_work) * width
    down, across = ceil_div(shape.rows, height), ceil_div(shape.columns, breadth)
    for index in parallel(resources.pool, down * across, down * strips * strip_work >= 2 * TASK_WORK):
        top, start = index // across * height, index % across * breadth
        yield Task(top, minimum(top + height, shape.rows), start, minimum(start + breadth, shape.columns))


def _add_block(
    totals: Pointer, left: Left, row: Value, rows: Value, k: Value, strip: Strip, ahead: Value, pace: Value
) -> None:
    width, lanes = strip_width(totals.dtype), lanes_of(totals.dtype)
    x = left.rows + row * left.stride + k // left.per_word

    def multiply(out: Pointer, adds: Value) -> None:
        sizes = rows, strip.columns, strip.words
        multiply_tile(out, lift(width), adds, x, left.stride, *sizes, ahead, pace, *strip.vectors)

    if not isinstance(left, QuantizedLeft):
        multiply(totals, k > 0)
        return
    integers = stack("int32", tallest_tile() * width)
    multiply(integers, lift(False))
    for adds in branch(k > 0):
        for index in loop(rows):
            step = left.steps(k // BLOCK)[row + index]
            for vector, steps in enumerate(strip.steps):
                at = Lanes(index * width + vector * lanes, lanes)
                product = integers[at].to("float32") * steps * step
                totals[at] = totals[at] + product if adds else product
