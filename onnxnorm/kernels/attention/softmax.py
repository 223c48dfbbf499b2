"""The softmax of a few queries' scores, in place."""

from math import inf
from typing import NamedTuple

from ...jit import (
    Lanes,
    Pointer,
    Value,
    Variable,
    lanes_of,
    lift,
    loop,
    maximum,
    round_up,
    select,
    subroutine,
    vectors,
    when,
)
from ..activations import LOG2_E, exp2
from ..axes import Broadcast
from ..products.block import Lines

UNROLL = 4


class Weighting(NamedTuple):
    keys: Value
    scale: Value
    nan_to_zero: Value
    mask: Lines
    """It starts at null if there is none."""
    mask_step: Value
    """From key to key: 1, or 0."""

    def below(self, row: Value) -> "Weighting":
        start = self.mask.start
        return self._replace(mask=self.mask._replace(start=self.mask.at(row).where(start.present, start)))


@subroutine
def softmax(weighting: Weighting, scores: Lines, rows: Value, shares: Pointer) -> None:
    """Leaves the exponentials in `scores`, and in `shares` what each row of them must be multiplied by."""
    keys, scale, nan_to_zero, mask, mask_step = weighting
    dtype, width = scores.start.dtype, lanes_of(scores.start.dtype)
    padded = round_up(keys, width)
    for row in loop(rows):
        line, highest = scores.at(row), Variable(lift(-inf, dtype, width))
        for lanes in vectors(keys, dtype, UNROLL):
            whole = lanes._replace(mask=None)
            score = Variable(line[whole] * scale)
            with when(mask.start.present):
                score.value += mask.at(row)[Broadcast(lanes, 0, mask_step)]
            line[whole] = present = lanes.only(score.value, otherwise=-inf)
            highest.value = maximum(highest.value, present.fold(maximum, width))
        shares[row] = highest.value.fold(maximum)
    for row in loop(rows):
        line, peak, sums = scores.at(row), shares[row], Variable(lift(0, dtype, width))
        for lanes in vectors(padded, dtype, UNROLL):
            line[lanes] = weights = exp2((line[lanes] - peak) * LOG2_E)
            sums.value += lanes.only(weights).fold(lanes=width)
        total = sums.value.fold()
        shares[row] = select(total > 0, 1 / total, 1)
        with when(nan_to_zero & (total != total), rarely=True):
            for start in loop(0, padded, width):
                line[Lanes(start, width)] = 0
