"""softmax(Q @ K.T * scale + mask) @ V for each head, a few queries at a time, so the scores stay in cache."""

from collections.abc import Iterator
from math import inf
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
    stack,
    vectors,
    when,
)
from ..ops.schema import PANEL
from .activations import LOG2_E, exp2
from .blocks import Broadcast
from .gemm import STREAMING_ROWS, TASK_WORK, WANTED_TASKS
from .gemv import dot_rows, mix_rows
from .panels import Panels
from .plan import UNROLL
from .resources import Resources
from .tile import multiply_tile, strip_width, tallest_tile, tiles

TILES = 4  # of queries that pass under each strip of K and V
TASK_QUERIES = 192  # fewer would not repay a task's own packing of K and V
FEW_QUERIES = 3  # as in decoding a token: then K and V are read in place
_WRITES, _NO_PREFETCH = lift(False), (lift(0), lift(0))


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


class Scores(NamedTuple):
    """Those of a few queries, a padded row each."""

    data: Pointer
    stride: Value
    rows: Value

    def at(self, row: Value) -> Pointer:
        return self.data + row * self.stride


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
    worthwhile = (
        heads * maximum(job.queries, STREAMING_ROWS) * job.keys * (job.depth + job.width) >= 2 * TASK_WORK
    )
    stride, k_height = round_up(job.keys, max(strip, PANEL)) + PANEL, round_up(job.depth, PANEL)
    packs = job.queries > FEW_QUERIES
    k_size, v_size = (
        select(packs, size, 0) for size in (k_height * stride, job.keys * round_up(job.width, PANEL))
    )
    score_rows = select(packs, band, job.queries)

    for task in parallel(resources.pool, heads * parts, worthwhile):
        head, first = task // parts, task % parts * share
        q, k, v, mask, y = (each.of(head // job.heads, head % job.heads) for each in (q, k, v, mask, y))
        with resources.borrow(dtype, k_size + v_size + score_rows * stride) as scratch:
            keys, values = Panels(scratch, k_height, job.keys), Panels(scratch + k_size, job.keys, job.width)
            with when(packs):
                keys.fill_transposed(k.data, k.row, job.depth)
                values.fill(v.data, v.row, job.keys)
            stop = minimum(first + share, job.queries)
            for top in loop(first, stop, band):
                scores = Scores(scratch + k_size + v_size, stride, minimum(stop - top, band))
                for packed in branch(packs):
                    if packed:
                        _score(job, scores, q.below(top), keys)
                    else:
                        _score_in_place(job, scores, q, k)
                shares = _softmax(job, scores, mask.below(top))
                for packed in branch(packs):
                    if packed:
                        _mix(job, y.below(top), scores, shares, values)
                    else:
                        _mix_in_place(job, y, scores, shares, v)


def _score(job: Attention, scores: Scores, q: Heads, keys: Panels) -> None:
    for row, rows, column, columns in _patches(scores.rows, keys):
        out, right = scores.at(row) + column, keys.strip(column)
        multiply_tile(
            out, scores.stride, _WRITES, q.at(row), q.row, rows, columns, job.depth, *_NO_PREFETCH, *right
        )


def _mix(job: Attention, y: Heads, scores: Scores, shares: Pointer, values: Panels) -> None:
    dtype = y.data.dtype
    tile, strip = stack(dtype, tallest_tile() * strip_width(dtype)), lift(strip_width(dtype))
    for row, rows, column, columns in _patches(scores.rows, values):
        left, right = scores.at(row), values.strip(column)
        multiply_tile(
            tile, strip, _WRITES, left, scores.stride, rows, columns, job.keys, *_NO_PREFETCH, *right
        )
        for index in loop(rows):
            for lanes in vectors(columns, dtype):
                weighted = (tile + index * strip)[lanes._replace(mask=None)]
                (y.at(row + index) + column)[lanes] = weighted * shares[row + index]


def _score_in_place(job: Attention, scores: Scores, q: Heads, k: Heads) -> None:
    for row in loop(scores.rows):
        dot_rows(scores.at(row), q.at(row), k.data, k.row, job.keys, job.depth)


def _mix_in_place(job: Attention, y: Heads, scores: Scores, shares: Pointer, v: Heads) -> None:
    for row in loop(scores.rows):
        mix_rows(y.at(row), scores.at(row), v.data, v.row, job.keys, job.width)
        for lanes in vectors(job.width, y.data.dtype):
            y.at(row)[lanes] *= shares[row]


def _patches(rows: Value, right: Panels) -> Iterator[tuple[Value, Value, Value, Value]]:
    dtype = right.start.dtype
    for column in loop(0, right.columns, strip_width(dtype)):
        columns = minimum(right.columns - column, strip_width(dtype))
        for row, height in tiles(0, rows, columns, dtype):
            yield row, height, column, columns


def _softmax(job: Attention, scores: Scores, mask: Heads) -> Pointer:
    """Leaves the exponentials in `scores`, and gives what each row of them must be multiplied by."""
    dtype, width = scores.data.dtype, lanes_of(scores.data.dtype)
    peaks, shares = (stack(dtype, TILES * current_target().tile[0]) for _ in range(2))
    padded = round_up(job.keys, width)
    for row in loop(scores.rows):
        line, highest = scores.at(row), Variable(lift(-inf, dtype, width))
        for lanes in vectors(job.keys, dtype, UNROLL):
            whole = lanes._replace(mask=None)
            score = Variable(line[whole] * job.scale)
            with when(job.masked):
                score.value += mask.at(row)[Broadcast(lanes, 0, mask.column)]
            line[whole] = present = lanes.only(score.value, otherwise=-inf)
            highest.value = maximum(highest.value, present.fold(maximum, width))
        peaks[row] = highest.value.fold(maximum)
    for row in loop(scores.rows):
        line, peak, sums = scores.at(row), peaks[row], Variable(lift(0, dtype, width))
        for lanes in vectors(padded, dtype, UNROLL):
            line[lanes] = weights = exp2((line[lanes] - peak) * LOG2_E)
            sums.value += lanes.only(weights).fold(lanes=width)
        total = sums.value.fold()
        shares[row] = select(total > 0, 1 / total, 1)
        with when(job.nan_to_zero & (total != total), rarely=True):
            for start in loop(0, padded, width):
                line[Lanes(start, width)] = 0
    return shares
