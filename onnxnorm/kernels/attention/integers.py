"""Both of attention's products in int16."""

from ...jit import (
    FLOAT32,
    INT32,
    Lanes,
    Pointer,
    Value,
    ceil_div,
    lift,
    loop,
    maximum,
    minimum,
    round_up,
    vectors,
)
from ...ops.packing import BLOCK, PANEL
from ..products.block import Lines, Rows
from ..products.panels import Panels, copy_transposed
from ..products.rounded import EVEN_LIMIT, EXPONENT, RoundedRows, reciprocal_of_power, round_columns, to_int16
from .scores import Span
from .ways import BAND, Head, InFloats, Room, peak

_ROUNDING = to_int16(EVEN_LIMIT)
_LARGEST_SCORES = 128
"""A score errs by about 2.5e-5 of a query's length times a key's largest element, as do the weights."""


def is_safe(largest_term: Value, largest_value: Value) -> Value:
    """Whether a head is finite, and its scores are so small that rounding would not move the weights."""
    return (largest_term < _LARGEST_SCORES) & (largest_value < 2.0**60)


class InIntegers(InFloats):
    """Q and the weights are rounded as a linear layer's X is, and K and V as its W."""

    products = "int15"
    keys_apart = BLOCK

    def __init__(self, head: Head, room: Room) -> None:
        super().__init__(head, room)
        kernel, keys = self.kernel, round_up(head.keys, PANEL)
        self._k_steps, self._v_steps = (
            Panels(room.take(round_up(columns, PANEL) * (depth // BLOCK + 1)), depth // BLOCK + 1, columns)
            for depth, columns in ((head.depth, head.keys), (head.keys, head.width))
        )
        self.k, self.v = self.k._replace(steps=self._k_steps), self.v._replace(steps=self._v_steps)
        self._factors, self._reciprocals = room.take(keys), room.take(keys)
        sizes = (
            (kernel, BAND, head.depth),
            (kernel, BAND, head.keys),
            (kernel._replace(steps=()), PANEL, head.depth),
        )
        self._q, self._weights, self._few_keys = (
            RoundedRows.at(kind, room.take(RoundedRows.size(kind, lift(rows), depth)), lift(rows), depth)
            for kind, rows, depth in sizes
        )

    def prepare(self) -> None:
        self._round_keys()
        self._balance_values()
        self._round_values()

    def score(self, scores: Lines, q: Rows, rows: Value, keys: Span) -> None:
        assert isinstance(q, Lines)
        self._q.fill(lift(0), rows, q.at, _ROUNDING, None)
        super().score(scores, self._q, rows, keys)

    def mix(self, y: Lines, weights: Rows, rows: Value, keys: Span, shares: Pointer) -> None:
        assert isinstance(weights, Lines)
        rounded = self._weights._replace(depth=keys.size)
        rounded.fill(lift(0), rows, weights.at, _ROUNDING, self._factors + keys.first)
        super().mix(y, rounded, rows, keys, shares)

    def _round_keys(self) -> None:
        head, few = self.head, self._few_keys
        steps = self._k_steps
        for first in loop(0, head.keys, PANEL):
            count = minimum(head.keys - first, PANEL)
            few.fill(lift(0), count, head.k.below(first).at, _ROUNDING, None)
            for k in loop(0, head.depth, BLOCK):
                rows, words = few.block(lift(0), k), ceil_div(minimum(head.depth - k, BLOCK), 2)
                out = self.k.panels.at(k // 2, first)
                copy_transposed(out, lift(PANEL), rows.words, lift(rows.stride), count, words)
                assert rows.steps is not None
                steps.at(k // BLOCK, first).store(rows.steps.load(PANEL))

    def _balance_values(self) -> None:
        """Each key's values get a factor, as in int15, so that those of a masked key may be anything."""
        head = self.head
        for key in loop(head.keys):
            power = maximum(peak(head.v.below(key), lift(1), head.width).view(INT32) & EXPONENT, 1 << 23)
            self._factors[key], self._reciprocals[key] = power.view(FLOAT32), reciprocal_of_power(power)

    def _round_values(self) -> None:
        head, steps = self.head, self._v_steps
        for first in loop(0, head.keys, BLOCK):
            stop = minimum(first + BLOCK, head.keys)
            for lanes in vectors(head.width, FLOAT32):

                def balanced(key: Value, lanes: Lanes = lanes) -> Value:
                    return head.v.at(key)[lanes] * self._reciprocals[key]

                column = lift(lanes.start)
                round_columns(
                    self.v.panels.at(first // 2, column),
                    steps.at(first // BLOCK, column),
                    balanced,
                    first,
                    stop,
                )
