"""What is done to the products of queries and keys before their softmax, and which keys that removes."""

from math import inf
from typing import NamedTuple

from ...jit import (
    FLOAT32,
    INT32,
    Lanes,
    Number,
    Pointer,
    Value,
    Variable,
    choose,
    lane_numbers,
    lanes_of,
    lift,
    loop,
    loop_while,
    maximum,
    minimum,
    round_up,
    select,
    subroutine,
    when,
)
from ...ops.packing import PANEL
from ..activations import tanh
from ..axes import Broadcast

LIVE = -1000.0
"""A key whose terms come to more than this is taken to be meant."""
_UNDERFLOW = 200  # a score so far below another has a weight of exactly 0


class Scoring(NamedTuple):
    scale: Value
    softcap: Value
    """0 for none."""
    floor: Value
    nan_to_zero: Value
    masked_to_zero: Value


class Term(NamedTuple):
    """A tensor that broadcasts over one head's scores. It starts at null if it is absent."""

    start: Pointer
    stride: Value
    step: Value
    """From key to key: 1, or 0."""

    def moved(self, rows: Number, keys: Number) -> "Term":
        return self._replace(start=self.start.unless_null(rows * self.stride + keys * self.step))

    def at(self, row: Value, lanes: Lanes) -> Value:
        return self.start[Broadcast(lanes, row * self.stride, self.step)]


class Terms(NamedTuple):
    mask: Term
    bias: Term
    keep: Term
    fill: Term
    scoring: Scoring

    def moved(self, rows: Number, keys: Number = 0) -> "Terms":
        mask, bias, keep, fill = (term.moved(rows, keys) for term in self[:4])
        return Terms(mask, bias, keep, fill, self.scoring)

    @property
    def are_plain(self) -> Value:
        """Whether there is at most a mask."""
        scoring = self.scoring
        return (
            ~self.bias.start.present
            & ~self.keep.start.present
            & (scoring.softcap == 0)
            & (scoring.floor == -inf)
        )

    @property
    def have_rows(self) -> Value:
        return (self.mask.stride | self.bias.stride | self.keep.stride | self.fill.stride) != 0

    def score(self, product: Value, row: Value, lanes: Lanes) -> Value:
        scaled, cap = product * self.scoring.scale, self.scoring.softcap
        return self.added(
            choose(cap != 0, lambda: tanh(scaled * (1 / cap)) * cap, lambda: scaled), row, lanes
        )

    def added(self, value: Value, row: Value, lanes: Lanes) -> Value:
        score = Variable(value)
        with when(self.bias.start.present):
            score.value += self.bias.at(row, lanes)
        with when(self.keep.start.present):
            score.value = select(self.keep.at(row, lanes) != 0, score.value, self.fill.at(row, lanes))
        with when(self.mask.start.present):
            score.value += self.mask.at(row, lanes)
        return maximum(score.value, self.scoring.floor)


class Span(NamedTuple):
    """Some consecutive keys."""

    first: Value
    size: Value


def may_remove_keys(terms: Terms, rows: Value, keys: Value) -> Value:
    """A glance at the corners, where padding, a causal mask and a window all show."""
    dead = lift(LIVE, FLOAT32)
    return (
        _dead_run(terms, lift(0), keys, dead, lift(True))
        + _dead_run(terms, rows - 1, keys, dead, lift(False))
        > 0
    )


def dead_below(largest_product: Value) -> Value:
    """Beside a live key, one whose terms are below this has a weight of 0, whatever the two products are."""
    return LIVE - _UNDERFLOW - 2.01 * largest_product


def needed_keys(terms: Terms, rows: Value, keys: Value, dead: Value, multiple: int) -> Span:
    """The others have a weight of 0 in each of the rows. The first is a whole `multiple`."""
    before, after = Variable(keys), Variable(keys)
    for row in loop(rows):
        for spare, backwards in ((before, False), (after, True)):
            with when(spare.value > 0):
                spare.value = minimum(spare.value, _dead_run(terms, row, keys, dead, lift(backwards)))
    first = before.value & -multiple
    return Span(first, minimum(round_up(keys - after.value, PANEL), keys) - first)


@subroutine
def _dead_run(terms: Terms, row: Value, keys: Value, dead: Value, backwards: Value) -> Value:
    """How many keys at one end are dead, to whole vectors. None are, unless a live one comes next."""
    width, run = lanes_of(FLOAT32), Variable(0)
    found = Variable(lift(-inf, FLOAT32, width))

    def goes_on() -> Value:
        with when(run.value < keys):
            start = select(backwards, maximum(keys - run.value - width, 0), run.value)
            lanes = Lanes(start, width, lane_numbers(width) < minimum(keys - start, width).to(INT32))
            found.value = lanes.only(terms.added(lift(0, FLOAT32, width), row, lanes), otherwise=-inf)
        return (run.value < keys) & ~(~(found.value < dead)).any()

    with loop_while(goes_on):
        run.value += width
    return select((found.value > LIVE).any(), run.value, 0)
