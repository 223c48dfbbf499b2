"""The ways to multiply one head's queries by its keys, and the resulting weights by its values."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from ...jit import FLOAT32, INT32, DType, Number, Pointer, Value, ceil_div, lift, loop, round_up, vectors
from ...ops.formats import Products
from ...ops.packing import PANEL
from ..products.block import Lines, Patch, Rows, multiply
from ..products.in_place import dot_rows, mix_rows
from ..products.micro import micro_kernel
from ..products.panels import Panels
from ..products.sweep import Outlet
from ..products.weights import Packed

BAND = 48
"""Queries that pass under each strip of K and V."""


class Head(NamedTuple):
    k: Lines
    v: Lines
    keys: Value
    depth: Value  # of Q and K
    width: Value  # of V and Y


class Room:
    """Hands out parts of one block of words, each on a cache line. Without one it adds up their sizes."""

    def __init__(self, block: Pointer | None = None) -> None:
        self._block, self.used = block or Pointer(None, FLOAT32), lift(0)

    def take(self, count: Number, dtype: DType = FLOAT32) -> Pointer:
        start, self.used = self._block + self.used, self.used + round_up(count, PANEL)
        return start.view(dtype)


class Way(ABC):
    def __init__(self, head: Head, room: Room) -> None:
        self.head = head

    def prepare(self) -> None:  # noqa: B027
        """Once, before the first band of queries."""

    @abstractmethod
    def score(self, scores: Lines, q: Lines, rows: Value) -> None: ...

    @abstractmethod
    def mix(self, y: Lines, weights: Lines, rows: Value, shares: Pointer) -> None: ...


class InPlace(Way):
    """For a few queries, as in decoding a token, which would not repay packing K and V."""

    def score(self, scores: Lines, q: Lines, rows: Value) -> None:
        dot_rows(scores, q, rows, self.head.k, self.head.keys, self.head.depth)

    def mix(self, y: Lines, weights: Lines, rows: Value, shares: Pointer) -> None:
        mix_rows(y, weights, rows, self.head.v, self.head.keys, self.head.width)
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
            Packed(k_panels, head.depth, is_cached=True),
            Packed(v_panels, head.keys, is_cached=True),
        )

    def prepare(self) -> None:
        self.k.panels.fill_transposed(*self.head.k, self.head.depth)
        self.v.panels.fill(*self.head.v, self.head.keys)

    def score(self, scores: Lines, q: Rows, rows: Value) -> None:
        area = Patch(lift(0), rows, lift(0), self.head.keys)
        multiply(self.kernel, q, self.k, _Weighted(scores), area, BAND)

    def mix(self, y: Lines, weights: Rows, rows: Value, shares: Pointer) -> None:
        area = Patch(lift(0), rows, lift(0), self.head.width)
        multiply(self.kernel, weights, self.v, _Weighted(y, shares), area, BAND)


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
