"""Loops over vectors, and the operations that cross lanes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from llvmlite import ir

from .control import loop, when
from .memory import Pointer
from .program import call_named, current_target
from .values import Number, Value, lift, llvm_type, select, size_of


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


def lanes_of(dtype: str) -> int:
    """How many elements fill a register."""
    return current_target().vector_bytes // size_of(dtype)


def vectors(count: Number, dtype: str, unroll: int = 1, head: Value | None = None) -> Iterator[Lanes]:
    """Covers `count` elements, `unroll` registers at a time, then singly, the last one masked.

    The first `head` elements, fewer than a register holds and than `count`, get a masked vector of their own.
    """
    width, start = lanes_of(dtype), 0 if head is None else head
    if head is not None:
        yield from _partial(0, head, width)
    rest, done = lift(count) - start, start
    for step in dict.fromkeys([width * unroll, width]):
        begin, done = done, start + (rest & -step)
        for index in loop(begin, done, step):
            yield Lanes(index, step)
    yield from _partial(done, rest & width - 1, width)


def _partial(start: Number, count: Value, width: int) -> Iterator[Lanes]:
    numbers = Value(ir.Constant(llvm_type("int32", width), list(range(width))))
    with when(count != 0):
        yield Lanes(start, width, numbers < count.to("int32"))


def whole_vectors(count: Number, dtype: str) -> Iterator[Lanes]:
    """Covers `count` elements of padded arrays, so the last vector may run over."""
    for start in loop(0, count, lanes_of(dtype)):
        yield Lanes(start, lanes_of(dtype))


def transpose(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square of vectors."""
    rows, size = list(rows), len(rows)
    # Each round swaps off-diagonal squares twice as large as the last.
    for distance in (1 << bit for bit in range(size.bit_length() - 1)):
        upper = [size + lane - distance if lane & distance else lane for lane in range(size)]
        lower = [size + lane if lane & distance else lane + distance for lane in range(size)]
        for top in (row for row in range(size) if not row & distance):
            first, second = rows[top], rows[top + distance]
            rows[top], rows[top + distance] = first.shuffle(upper, second), first.shuffle(lower, second)
    return rows


def dot_pairs(total: Value, pair: Pointer, right: Value) -> Value:
    """Adds to each int32 lane of `total` the dot product of the int16 `pair` and that lane's in `right`."""
    target, bits, kind = current_target(), 32 * total.lanes, total.node.type
    if target.architecture == "aarch64":
        for half in (0, 1):
            factors = lift(pair.view("int16")[half], lanes=total.lanes), (right >> 16 * half).to("int16")
            total += Value(call_named("llvm.aarch64.neon.smull.v4i32", kind, [each.node for each in factors]))
        return total
    nodes = [each.view("int16").node for each in (lift(pair[0], lanes=total.lanes), right)]
    if {"avx512vnni", "avxvnni"} & set(target.features):
        return Value(call_named(f"llvm.x86.avx512.vpdpwssd.{bits}", kind, [total.node, *nodes]))
    name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
    return total + Value(call_named(f"llvm.x86.{name}", kind, nodes))
