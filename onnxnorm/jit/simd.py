"""Loops over vectors, and the operations that cross lanes."""

from collections.abc import Callable, Iterator, Sequence
from operator import add
from typing import NamedTuple

from llvmlite import ir

from .control import branch, loop, when
from .dtypes import INT32, DType
from .memory import Pointer
from .program import current_target
from .values import Number, Value, lift, llvm_type, minimum, select


class Lanes(NamedTuple):
    """`width` consecutive elements from `start`, as an index: `y[lanes] = x[lanes]`."""

    start: Number
    width: int
    mask: Value | None = None

    def load(self, pointer: Pointer) -> Value:
        return (pointer + self.start).load(self.width, self.mask)

    def store(self, pointer: Pointer, value: Number) -> None:
        (pointer + self.start).store(value, self.width, self.mask)

    def only(self, value: Value, otherwise: float = 0) -> Value:
        """`value` with `otherwise` in the lanes that are off."""
        return value if self.mask is None else select(self.mask, value, otherwise)


def lanes_of(dtype: DType) -> int:
    """How many elements fill a register."""
    return current_target().vector_bytes // dtype.size


def vectors(
    count: Number, dtype: DType, unroll: int = 1, head: Value | None = None, once: bool = True
) -> Iterator[Lanes]:
    """Covers `count` elements, `unroll` registers at a time, then singly, the last one masked.

    The first `head` elements, fewer than a register holds and than `count`, get a vector of their own. If
    elements need not be visited just `once`, the ends overlap the middle: before AVX-512, masks are slow.
    """
    width, start = lanes_of(dtype), 0 if head is None else head
    overlaps = not once and "avx512f" not in current_target().features
    if head is not None and not overlaps:
        yield from _partial(0, head, width)
    rest, done = lift(count) - start, start
    for step in dict.fromkeys([width * unroll, width]):
        begin, done = done, start + (rest & -step)
        for index in loop(begin, done, step):
            yield Lanes(index, step)
    left = rest & width - 1
    if overlaps:
        is_short = lift(count) < width
        for end in loop(select(lift(start) == 0, 1, 0), select(is_short | (left == 0), 1, 2)):
            yield Lanes(end * (count - width), width)
        left = select(is_short, left, 0)
    yield from _partial(done, left, width)


def _partial(start: Number, count: Value, width: int) -> Iterator[Lanes]:
    with when(count != 0):
        yield Lanes(start, width, lane_numbers(width) < count.to(INT32))


def lane_numbers(width: int) -> Value:
    return Value(ir.Constant(llvm_type(INT32, width), list(range(width))))


def covering(count: Value, dtype: DType) -> Iterator[Lanes]:
    """Like `vectors`, for work that may be done twice: the last one steps back, as masks are slow on AMD."""
    width = lanes_of(dtype)
    for whole in branch(count >= width):
        if whole:
            for start in loop(0, count, width):
                yield Lanes(minimum(start, count - width), width)
        else:
            yield from _partial(0, count, width)


def whole_vectors(count: Number, dtype: DType) -> Iterator[Lanes]:
    """Covers `count` elements of padded arrays, so the last vector may run over."""
    for start in loop(0, count, lanes_of(dtype)):
        yield Lanes(start, lanes_of(dtype))


def transpose(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square of vectors. Longer vectors are several squares, side by side."""
    rows, size = list(rows), len(rows)
    for distance in _powers_below(size):
        for top in (row for row in range(size) if not row & distance):
            rows[top], rows[top + distance] = _exchange(rows[top], rows[top + distance], distance)
    return rows


def totals(vectors: Sequence[Value], combine: Callable[[Value, Value], Value] = add) -> Value:
    """The sum of each vector, side by side. Their number is a power of two, and at most that of the lanes."""
    count = len(vectors)
    for distance in _powers_below(count):
        pairs = (_exchange(a, b, distance) for a, b in zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [combine(upper, lower) for upper, lower in pairs]
    return vectors[0].fold(combine, count)


def _powers_below(size: int) -> list[int]:
    return [1 << bit for bit in range(size.bit_length() - 1)]


def _exchange(first: Value, second: Value, distance: int) -> tuple[Value, Value]:
    """Swaps the off-diagonal squares, of side `distance`, of a matrix in which the two are that far apart."""
    size = first.lanes
    upper = [size + lane - distance if lane & distance else lane for lane in range(size)]
    lower = [size + lane if lane & distance else lane + distance for lane in range(size)]
    return first.shuffle(upper, second), first.shuffle(lower, second)
