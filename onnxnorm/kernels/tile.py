"""The micro-kernel: a few rows of X times a strip of W, summed in registers."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from operator import add

from ..jit import (
    Number,
    Pointer,
    Value,
    Variable,
    branch,
    cases,
    ceil_div,
    current_target,
    dot_pairs,
    lanes_of,
    lift,
    loop,
    loop_while,
    minimum,
    select,
    size_of,
    subroutine,
    when,
)
from ..jit.memory import CACHE_LINE
from ..ops.schema import BLOCK, PANEL

IN_FLIGHT = 8  # multiply-adds that a core has under way at once
BLOCK_BYTES = 32 << 10


def strip_width(dtype: str) -> int:
    return current_target().tile[1] * lanes_of(dtype)


def block_depth() -> int:
    """The rows of a strip of floats that stay in the first-level cache."""
    target = current_target()
    return min(BLOCK, BLOCK_BYTES // (target.tile[1] * target.vector_bytes))


def tallest_tile() -> int:
    """A tile one vector wide is twice as tall as the others, to have enough sums in flight."""
    return 2 * current_target().tile[0]


def tiles(first: Number, stop: Value, columns: Value, dtype: str) -> Iterator[tuple[Value, Value]]:
    """The first row and the height of each tile. The last two share what is left, so neither is very flat."""
    top = Variable(first)
    tallest = select(columns <= lanes_of(dtype), tallest_tile(), current_target().tile[0])
    with loop_while(lambda: top.value < stop):
        left = stop - top.value
        rows = select(left <= tallest, left, minimum(ceil_div(left, 2), tallest))
        yield top.value, rows
        top.value += rows


@subroutine
def multiply_tile(
    out: Pointer,
    out_stride: Value,
    adds: Value,
    x: Pointer,
    x_stride: Value,
    rows: Value,
    columns: Value,
    depth: Value,
    ahead: Value,
    pace: Value,
    *w: Pointer,
) -> None:
    """Writes or `adds` to rows of `out` that are a whole strip wide. Each of `w` is a vector of columns.

    Meanwhile it prefetches W from `ahead` bytes on, at `pace` bytes a step. An int32 is a pair of int16.
    """
    tallest, widest = current_target().tile
    lanes = lanes_of(x.dtype)
    # Few columns take a narrow tile of full height, unless the wide one of just their height is less work.
    shapes = [(height, widest) for height in range(1, tallest + 1)]
    choice = rows - 1
    for height, width in [*((tallest, width) for width in range(widest - 1, 1, -1)), (tallest_tile(), 1)]:
        narrower = (columns <= width * lanes) & ((rows * widest > height * width) | (rows > tallest))
        choice = select(narrower, len(shapes), choice)
        shapes.append((height, width))

    for chosen in cases(choice, range(len(shapes))):
        height, width = shapes[chosen]
        taken = (row if width == widest else minimum(rows - 1, row) for row in range(height))
        left = [(x + row * x_stride).opaque() for row in taken]  # or each step derives a row from the last
        sums = _sum_products(left, w[:width], depth, ahead, pace)
        for adding in branch(adds):
            for down in range(height):
                with when((rows > down) | (width == widest)):
                    for across in range(width):
                        place, total = out + down * out_stride + across * lanes, sums[down, across]
                        place.store(place.load(lanes) + total if adding else total)


def _sum_products(
    left: Sequence[Pointer], w: Sequence[Pointer], depth: Value, ahead: Value, pace: Value
) -> dict[tuple[int, int], Value]:
    dtype, lanes = left[0].dtype, lanes_of(left[0].dtype)
    cells = list(product(range(len(left)), range(len(w))))
    # A small tile deals its steps out to several sums, or each multiply-add would wait for the last.
    chains = [
        {cell: Variable(lift(0, dtype, lanes)) for cell in cells}
        for _ in range(max(1, IN_FLIGHT // len(cells)))
    ]

    def step(k: Value, sums: dict[tuple[int, int], Variable]) -> None:
        right = [(vector + k * PANEL).load(lanes) for vector in w]
        for down, row in enumerate(left):
            for across, weights in enumerate(right):
                sums[down, across].value = _multiply_add(sums[down, across].value, row + k, weights)

    dealt = depth // len(chains) * len(chains)
    for k in loop(0, dealt, len(chains)):
        # The hardware prefetches for a flat tile, alone in its strip. A narrow one has no loads to spare.
        if len(chains) == 1 and len(w) == current_target().tile[1]:
            for vector in w[:: max(1, CACHE_LINE // (lanes * size_of(w[0].dtype)))]:
                (vector.view("int8") + ahead + k * pace).prefetch()
        for offset, chain in enumerate(chains):
            step(k + offset, chain)
    if len(chains) > 1:
        for k in loop(dealt, depth):
            step(k, chains[0])
    return {cell: reduce(add, (chain[cell].value for chain in chains)) for cell in cells}


def _multiply_add(total: Value, left: Pointer, right: Value) -> Value:
    return total + left[0] * right if total.is_float else dot_pairs(total, left, right)
