"""Passes some rows of X under one block of a strip of W, a tile at a time, with the sums in registers."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import groupby, product
from operator import add
from typing import NamedTuple

from ...jit import (
    FLOAT32,
    INT8,
    INT16,
    INT32,
    Lanes,
    Number,
    Pointer,
    Value,
    Variable,
    add_halves,
    branch,
    broadcast_pair,
    byte_offset,
    byte_pairs,
    cases,
    ceil_div,
    dot_pairs,
    lift,
    loop,
    loop_while,
    maximum,
    minimum,
    select,
    stack,
    subroutine,
    when,
)
from ...ops.packing import BLOCK, PANEL
from ...ops.rotation import RUN
from ..activations import relu
from .micro import PAIRED, PAIRED_ROWS, MicroKernel, MicroStep
from .operands import Left, Outlet, Prefetch, Right

FLAT = 4  # fewer rows have no time for prefetching
PAGES = 4  # of each panel, whose addresses are translated early
PAGE_BYTES = 4096
STEPS_AHEAD = 8  # blocks
RUN_WORDS = RUN // 4
IN_FLIGHT = 8  # multiply-adds that a core has under way at once

Tile = dict[tuple[int, int], Value]
"""A vector for each row and each vector of columns."""


class TileShape(NamedTuple):
    rows: int
    vectors: int
    opens: bool = False
    """Whether it also works out what later tiles need of W: the columns' terms, or the widened copies."""


def _tile_height(kernel: MicroKernel, left: Value, columns: Value) -> Value:
    """Of the next tile, with so many rows `left`. The last two share them, so that neither is very flat."""
    tallest = select(columns <= kernel.lanes, kernel.tallest, kernel.rows)
    shared = maximum(ceil_div(left, 2), PAIRED_ROWS if kernel.pairs else 0)
    return select(left <= tallest, left, minimum(shared, tallest))


@subroutine
def sweep(
    kernel: MicroKernel,
    rows: Value,
    left: Left,
    right: Right,
    prefetch: Prefetch,
    opens: Value,
    sums: Pointer,
    adds: Value,
    outlet: Outlet | None,
) -> None:
    """Writes, or `adds` to, rows of `sums` a strip wide. It and `left.steps` have a tile to spare."""
    column_terms = stack(INT32, kernel.width * (BLOCK // RUN if kernel.in_runs else 1))
    if kernel.in_runs:
        with when(rows >= FLAT):
            _run_offsets(kernel, right, column_terms)
    with when(rows >= FLAT):
        for panel, pages in product(prefetch.panels, range(1, PAGES + 1)):
            (panel + pages * PAGE_BYTES).prefetch()
    for steps in right.steps:
        (steps + STEPS_AHEAD * PANEL).prefetch()
    top, done = Variable(0), Variable(0)
    with loop_while(lambda: top.value < rows):
        first, height = top.value, _tile_height(kernel, rows - top.value, right.columns)
        here, place, out = left.below(first), sums + first * kernel.width, outlet and outlet.below(first)
        if out is not None:
            with when(rows >= FLAT):
                _prefetch_rows(kernel, out, height)
        for shape in _shapes(kernel, height, right, opens & (first == 0)):
            in_runs = kernel.in_runs and shape.vectors == kernel.vectors and shape.rows >= FLAT
            tile = (_sum_runs if in_runs else _sum_products)(
                kernel, shape, height, here, right, prefetch.after(done.value), column_terms
            )
            _finish(kernel, _as_floats(tile, here, right), height, place, adds, out)
        top.value, done.value = first + height, done.value + right.words


def _shapes(kernel: MicroKernel, rows: Value, right: Right, opens: Value) -> Iterator[TileShape]:
    """The one that covers the rows and the columns with the least work."""
    shapes = [TileShape(height, kernel.vectors, kernel.is_paired(height)) for height in range(1, kernel.rows)]
    shapes, choice = [*shapes, TileShape(kernel.rows, kernel.vectors)], rows - 1

    def prefer(shape: TileShape, condition: Value) -> None:
        nonlocal choice
        choice = select(condition, len(shapes), choice)
        shapes.append(shape)

    opening = TileShape(kernel.rows, kernel.vectors, opens=True)
    if kernel.pairs:
        prefer(opening, opens & (rows == kernel.rows))
    for height, width in kernel.narrow_tiles:
        less_work = (rows * kernel.vectors >= height * width) | (rows > kernel.rows)
        prefer(
            TileShape(height, width), (right.columns <= width * kernel.lanes) & (rows <= height) & less_work
        )
    if right.copies:
        prefer(opening, opens)
    return (shapes[chosen] for chosen in cases(choice, range(len(shapes))))


def _sum_products(
    kernel: MicroKernel,
    shape: TileShape,
    rows: Value,
    left: Left,
    right: Right,
    prefetch: Prefetch,
    column_terms: Pointer,
) -> Tile:
    (height, width, opens), lanes = shape, kernel.lanes
    is_wide, cells = width == kernel.vectors, list(product(range(height), range(width)))
    is_whole, is_paired = is_wide and height == kernel.rows, is_wide and kernel.is_paired(height)
    zero = lift(0, left.words.dtype, lanes)
    starts = [_start(left, row, None if is_wide else rows) for row in range(height)]
    terms = [Variable(zero) for _ in range(width if is_paired and opens else 0)]

    def word(start: Pointer, k: Value) -> Value:
        return broadcast_pair(start + k, lanes) if kernel.per_word == 2 else lift(start[k], lanes=lanes)

    def take(step: MicroStep, k: Value, sums: dict[tuple[int, int], Variable]) -> None:
        w = [[(it + (k + i) * PANEL).load(lanes) for i in range(step.words)] for it in right.vectors[:width]]
        for copy, words in zip(right.copies if opens else (), w, strict=False):
            (copy + k * PANEL).store(words[0])
        for term, words in zip(terms if step == PAIRED else (), w, strict=False):
            term.value = dot_pairs(term.value, *words)
        for down, start in enumerate(starts):
            x = [word(start, k + i) for i in range(step.words)]
            for across in range(width):
                sums[down, across].value = step.add(sums[down, across].value, x, w[across])

    # A small tile deals its steps out to several sums, or each multiply-add would wait for the last.
    follows_table = is_whole or is_paired
    count = 1 if follows_table else -(-IN_FLIGHT // len(cells))
    chains = [{cell: Variable(zero) for cell in cells} for _ in range(count)]
    for cell in cells if kernel.products == "int8" and byte_offset() else ():
        chains[0][cell].value = (right.steps[cell[1]] + PANEL).load(lanes).to(INT32) * -byte_offset()
    schedule = list(kernel.schedule()) if follows_table else [(index, kernel.plain) for index in range(count)]
    period = kernel.period if follows_table else count
    dealt = right.words // period * period
    for k in loop(0, dealt, period):
        if is_wide:  # a narrow tile has no loads to spare
            _look_ahead(kernel, height, left, right, prefetch, k, period)
        for index, (offset, step) in enumerate(schedule):
            take(step, k + offset, chains[index % count])
    for k in loop(dealt, right.words) if period > 1 else ():
        take(kernel.plain, k, chains[0])
    tile = {cell: reduce(add, (chain[cell].value for chain in chains)) for cell in cells}
    if not is_paired or left.terms is None:
        return tile
    for across, term in enumerate(terms):
        column_terms[Lanes(across * lanes, lanes)] = term.value
    return {(i, j): it - left.terms[i] - column_terms[Lanes(j * lanes, lanes)] for (i, j), it in tile.items()}


def _look_ahead(
    kernel: MicroKernel, height: int, left: Left, right: Right, prefetch: Prefetch, k: Value, words: int
) -> None:
    for panel in prefetch.after(k).panels if height >= FLAT else ():
        panel.prefetch(words * PANEL * right.vectors[0].dtype.size)
    if height == kernel.rows and isinstance(left.stride, int):  # the next tile's rows follow these
        size = height * left.stride
        pace = -(-size // (left.stride - PANEL))
        (left.words + size + k * pace).prefetch(words * pace, level=1)


def _run_offsets(kernel: MicroKernel, right: Right, out: Pointer) -> None:
    """What takes the bytes' offset out of each run's 16-bit sums again."""
    offsets = lift(byte_offset(), INT8, 4 * kernel.lanes).view(INT32)
    for k in loop(0, right.words, RUN_WORDS):
        for across, vector in enumerate(right.vectors):
            pairs = (
                byte_pairs(offsets, (vector + (k + i) * PANEL).load(kernel.lanes)) for i in range(RUN_WORDS)
            )
            (out + k // RUN_WORDS * kernel.width + across * kernel.lanes).store(
                (-reduce(add, pairs)).view(INT32)
            )


def _sum_runs(
    kernel: MicroKernel,
    shape: TileShape,
    rows: Value,
    left: Left,
    right: Right,
    prefetch: Prefetch,
    offsets: Pointer,
) -> Tile:
    """The 16-bit sums wrap on the way, and take all the registers. Those of 32 bits wait in memory."""
    lanes, cells = kernel.lanes, list(product(range(shape.rows), range(shape.vectors)))
    totals = stack(INT32, len(cells) * lanes).opaque()
    places = {cell: Lanes(index * lanes, lanes) for index, cell in enumerate(cells)}
    for place in places.values():
        totals[place] = 0
    for first in loop(0, right.words, RUN_WORDS):
        own = offsets + first // RUN_WORDS * kernel.width
        halves = {cell: Variable(own[Lanes(cell[1] * lanes, lanes)].view(INT16)) for cell in cells}
        for k in loop(first, first + RUN_WORDS):  # unrolled, it would spill
            _look_ahead(kernel, shape.rows, left, right, prefetch, k, 1)
            w = [(vector + k * PANEL).load(lanes) for vector in right.vectors]
            for down in range(shape.rows):
                x = lift(left.words[down * left.stride + k], lanes=lanes)
                for across, vector in enumerate(w):
                    halves[down, across].value += byte_pairs(x, vector)
        for cell, place in places.items():
            totals[place] = add_halves(totals[place], halves[cell].value)
    return {cell: totals[place] for cell, place in places.items()}


def _start(left: Left, row: int, rows: Value | None) -> Pointer:
    """Rows at a constant stride have a tile to spare. Of others, any past `rows` repeat the last."""
    if isinstance(left.stride, int):
        return left.words + row * left.stride
    # Unless they are opaque, each step would derive one pointer from the last.
    index = lift(row) if rows is None else minimum(rows - 1, row)
    return (left.words + (index if left.places is None else left.places[index]) * left.stride).opaque()


def _as_floats(tile: Tile, left: Left, right: Right) -> Tile:
    if left.steps is None:
        return tile
    return {
        (i, j): it.to(FLOAT32) * right.steps[j].load(it.lanes) * left.steps[i] for (i, j), it in tile.items()
    }


def _finish(
    kernel: MicroKernel, tile: Tile, rows: Value, sums: Pointer, adds: Value, outlet: Outlet | None
) -> None:
    """The earlier blocks' sums, the bias and the residual are added in that order, as the graph rounds."""
    lanes, results = kernel.lanes, {cell: Variable(it) for cell, it in tile.items()}
    is_wide = max(across for _, across in tile) == kernel.vectors - 1

    def plus(source: Pointer, offset: Callable[[int], Number]) -> None:
        starts = {down: source + offset(down) for down in dict.fromkeys(down for down, _ in tile)}
        for (down, across), result in results.items():
            result.value = (starts[down] + across * lanes).load(lanes) + result.value

    def store(out: Pointer, offset: Callable[[int], Number]) -> None:
        for down, cells in groupby(results, lambda cell: cell[0]):
            with when(lift(is_wide) | (rows > down)):
                start = out + offset(down)
                for cell in cells:
                    (start + cell[1] * lanes).store(results[cell].value)

    def in_sums(row: int) -> int:
        return row * kernel.width

    with when(adds):
        plus(sums, in_sums)
    if outlet is None or not is_wide or outlet.y.dtype != kernel.dtype:
        return store(sums, in_sums)
    for is_direct in branch(outlet.direct):
        if not is_direct:
            store(sums, in_sums)
            continue
        for addend, offset in ((outlet.bias, lambda row: 0), (outlet.residual, outlet.offset)):
            if addend is not None:
                with when(addend.present):
                    plus(addend, offset)
        if outlet.rectifies is not None:
            with when(outlet.rectifies):
                for result in results.values():
                    result.value = relu(result.value)
        store(outlet.y, outlet.offset)


def _prefetch_rows(kernel: MicroKernel, outlet: Outlet, rows: Value) -> None:
    for pointer in filter(None, (outlet.y, outlet.residual)):
        with when(pointer.present & (outlet.stride > kernel.width)):
            for row in loop(rows):
                (pointer + outlet.offset(row)).prefetch(kernel.width)
