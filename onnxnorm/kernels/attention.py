"""softmax(Q @ K.T * scale + mask) @ V for each head, a few queries at a time, so the scores stay in cache."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from ..jit import (
    Lanes,
    Pointer,
    Value,
    Variable,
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
    stack,
    vectors,
    when,
)
from ..ops.schema import PANEL
from .activations import LOG2_E, exp2
from .blocks import Broadcast
from .gemm import TASK_WORK, WANTED_TASKS
from .panels import Panels
from .plan import UNROLL
from .resources import Resources
from .tile import multiply_tile, strip_width, tallest_tile, tiles

TILES = 4  # of queries that pass under each strip of K and V
TASK_QUERIES = 192  # fewer would not repay a task's own packing of K and V
_NO_PREFETCH = (lift(0), lift(0))


class Heads(NamedTuple):
    """A tensor `[batch, head, row, column]`, by its strides."""

    data: Pointer
    batch: Value
    head: Value
    row: Value
    column: Value | int = 1

    def of(self, batch: Value, head: Value) -> "Heads":
        return self._replace(data=self.data + batch * self.batch + head * self.head)

    def at(self, row: Value) -> Pointer:
        return self.data + row * self.row

    def below(self, row: Value) -> "Heads":
        return self._replace(data=self.at(row))


class Attention(NamedTuple):
    batches: Value
    heads: Value
    queries: Value
    keys: Value
    depth: Value  # of Q and K
    width: Value  # of V and Y
    scale: Value
    masked: Value
    nan_to_zero: Value


def attend(resources: Resources, job: Attention, q: Heads, k: Heads, v: Heads, mask: Heads, y: Heads) -> None:
    """Y has at least one element."""
    dtype, tallest = y.data.dtype, current_target().tile[0]
    strip, band = strip_width(dtype), TILES * tallest
    heads = job.batches * job.heads
    parts = clamp(job.queries // TASK_QUERIES, 1, ceil_div(WANTED_TASKS, heads))
    share = round_up(ceil_div(job.queries, parts), tallest)
    worthwhile = heads * job.queries * job.keys * (job.depth + job.width) >= 2 * TASK_WORK
    stride, k_height = round_up(job.keys, max(strip, PANEL)) + PANEL, round_up(job.depth, PANEL)
    k_size, v_size = k_height * stride, job.keys * round_up(job.width, PANEL)

    for task in parallel(resources.pool, heads * parts, worthwhile):
        head, first = task // parts, task % parts * share
        q, k, v, mask, y = (each.of(head // job.heads, head % job.heads) for each in (q, k, v, mask, y))
        with resources.borrow(dtype, k_size + v_size + (band + tallest_tile()) * stride) as scratch:
            keys, values = Panels(scratch, k_height, job.keys), Panels(scratch + k_size, job.keys, job.width)
            scores = scratch + k_size + v_size
            keys.fill_transposed(k.data, k.row, job.depth)
            values.fill(v.data, v.row, job.keys)
            stop = minimum(first + share, job.queries)
            for top in loop(first, stop, band):
                count = minimum(stop - top, band)
                _score(scores, stride, q.below(top), count, keys, job.depth)
                shares = _softmax(job, scores, stride, count, mask.below(top))
                _mix(y.below(top), scores, stride, count, values, shares)


def _score(scores: Pointer, stride: Value, q: Heads, count: Value, keys: Panels, depth: Value) -> None:
    for row, rows, column, columns in _patches(count, keys):
        out = scores + row * stride + column
        multiply_tile(out, stride, q.at(row), q.row, rows, columns, depth, *_NO_PREFETCH, *keys.strip(column))


def _mix(y: Heads, weights: Pointer, stride: Value, count: Value, values: Panels, shares: Pointer) -> None:
    strip, keys = lift(strip_width(weights.dtype)), lift(values.height)
    tile = stack(weights.dtype, tallest_tile() * strip_width(weights.dtype))
    for row, rows, column, columns in _patches(count, values):
        left = weights + row * stride
        multiply_tile(tile, strip, left, stride, rows, columns, keys, *_NO_PREFETCH, *values.strip(column))
        for index in loop(rows):
            for lanes in vectors(columns, weights.dtype):
                weighted = (tile + index * strip)[lanes._replace(mask=None)]
                (y.at(row + index) + column)[lanes] = weighted * shares[row + index]


def _patches(rows: Value, right: Panels) -> Iterator[tuple[Value, Value, Value, Value]]:
    dtype = right.start.dtype
    for column in loop(0, right.columns, strip_width(dtype)):
        columns = minimum(right.columns - column, strip_width(dtype))
        for row, height in tiles(0, rows, columns, dtype):
            yield row, height, column, columns


def _softmax(job: Attention, scores: Pointer, stride: Value, rows: Value, mask: Heads) -> Pointer:
    """Leaves the exponentials in `scores`, and gives what each row of them must be multiplied by."""
    dtype, width = scores.dtype, lanes_of(scores.dtype)
    peaks, shares = (stack(dtype, TILES * current_target().tile[0]) for _ in range(2))
    padded = round_up(job.keys, width)
    for row in loop(rows):
        line, highest = scores + row * stride, Variable(lift(-inf, dtype, width))
        for lanes in vectors(job.keys, dtype, UNROLL):
            whole = lanes._replace(mask=None)
            score = Variable(line[whole] * job.scale)
            with when(job.masked):
                score.value += mask.at(row)[Broadcast(lanes, 0, mask.column)]
            line[whole] = present = lanes.only(score.value, otherwise=-inf)
            highest.value = maximum(highest.value, present.fold(maximum, width))
        peaks[row] = highest.value.fold(maximum)
    for row in loop(rows):
        line, peak, sums = scores + row * stride, peaks[row], Variable(lift(0, dtype, width))
        for lanes in vectors(padded, dtype, UNROLL):
            line[lanes] = weights = exp2((line[lanes] - peak) * LOG2_E)
            sums.value += lanes.only(weights).fold(lanes=width)
        total = sums.value.fold()
        shares[row] = select(total > 0, 1 / total, 1)
        with when(job.nan_to_zero & (total != total), rarely=True):
            for start in loop(0, padded, width):
                line[Lanes(start, width)] = 0
    return shares
