"""The ways to multiply one head's queries by its keys, and the resulting weights by its values."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from ...jit import (
    FLOAT32,
    INT32,
    DType,
    Number,
    Pointer,
    Value,
    Variable,
    ceil_div,
    lanes_of,
    lift,
    loop,
    maximum,
    round_up,
    subroutine,
    vectors,
)
from ...ops.formats import Products
from ...ops.packing import PANEL
from ..products.block import Lines, Patch, Rows, multiply
from ..products.in_place import dot_rows, mix_rows
from ..products.micro import micro_kernel
from ..products.operands import Outlet
from ..products.panels import Panels
from ..products.weights import Packed
from .scores import Span

BAND = 48
"""Queries that pass under each strip of K and V."""


class Head(NamedTuple):
    k: Lines
    v: Lines
    keys: Value
    depth: Value  # of Q and K
    width: Value  # of V and Y


@subroutine
def peak(lines: Lines, rows: Value, columns: Value) -> Value:
    """The largest magnitude: NaN if any element is."""
    highest = Variable(lift(0, INT32, lanes_of(INT32)))
    for row in loop(rows):
        for lanes in vectors(columns, FLOAT32):
            highest.value = maximum(highest.value, abs(lines.at(row)[lanes]).view(INT32))
    return highest.value.fold(maximum).view(FLOAT32)


class Room:
    """Hands out parts of one block of words, each on a cache line. Without one it adds up their sizes."""

    def __init__(self, block: Pointer | None = None) -> None:
        self._block, self.used = block or Pointer(None, FLOAT32), lift(0)

    def take(self, count: Number, dtype: DType = FLOAT32) -> Pointer:
        start, self.used = self._block + self.used, self.used + round_up(count, PANEL)
        return start.view(dtype)


class Way(ABC):
    keys_apart = PANEL
    """A span of keys starts at a multiple of this."""

    def __init__(self, head: Head, room: Room) -> None:
        self.head = head

    def prepare(self) -> None:  # noqa: B027
        """Once, before the first band of queries."""

    @abstractmethod
    def score(self, scores: Lines, q: Lines, rows: Value, keys: Span) -> None: ...

    @abstractmethod
    def mix(self, y: Lines, weights: Lines, rows: Value, keys: Span, shares: Pointer) -> None: ...


class InPlace(Way):
    """For a few queries, as in decoding a token, which would not repay packing K and V."""

    def score(self, scores: Lines, q: Lines, rows: Value, keys: Span) -> None:
        dot_rows(scores, q, rows, self.head.k.below(keys.first), keys.size, self.head.depth)

    def mix(self, y: Lines, weights: Lines, rows: Value, keys: Span, shares: Pointer) -> None:
        mix_rows(y, weights, rows, self.head.v.below(keys.first), keys.size, self.head.width)
        _Weighted(y, shares).write(Patch(lift(0), rows, lift(0), self.head.width), y)


class InFloats(Way):
    products: Products = "floats"

    def __init__(self, head: Head, room: Room) -> None:
        super().__init__(head, room)
        self.kernel = kernel = micro_kernel(self.products)
        word = INT32 if kernel.rounds else FLOAT32
        k_height, v_height = (
            round_up(ceil_div(head.depth, kernel.per_word), PANEL),
            ceil_div(head.keys, kernel.per_word),
        )
        k_panels = Panels(room.take(k_height * round_up(head.keys, PANEL), word), k_height, head.keys)
        v_panels = Panels(room.take(v_height * round_up(head.width, PANEL), word), v_height, head.width)
        self.k, self.v = (
            Packed(k_panels, head.depth, streams=False),
            Packed(v_panels, head.keys, streams=False),
        )

    def prepare(self) -> None:
        self.k.panels.fill_transposed(*self.head.k, self.head.depth)
        self.v.panels.fill(*self.head.v, self.head.keys)

    def score(self, scores: Lines, q: Rows, rows: Value, keys: Span) -> None:
        out = _Weighted(scores._replace(start=scores.start + -keys.first))
        multiply(self.kernel, q, self.k, out, Patch(lift(0), rows, *keys), BAND)

    def mix(self, y: Lines, weights: Rows, rows: Value, keys: Span, shares: Pointer) -> None:
        area = Patch(lift(0), rows, lift(0), self.head.width)
        multiply(self.kernel, weights, self.v.rows(self.kernel, *keys), _Weighted(y, shares), area, BAND)


class _Weighted(NamedTuple):
    """The epilogue that multiplies each row by its share, if there are any."""

    out: Lines
    shares: Pointer | None = None

    def outlet(self, patch: Patch) -> Outlet:
        return Outlet(self.out.at(patch.row) + patch.column, self.out.stride, lift(self.shares is None))

    def write(self, patch: Patch, sums: Lines) -> None:
        for row in loop(patch.rows):
            for lanes in vectors(patch.columns, FLOAT32):
                value = sums.at(row)[lanes]
                (self.out.at(patch.row + row) + patch.column)[lanes] = (
                    value if self.shares is None else value * self.shares[patch.row + row]
                )
