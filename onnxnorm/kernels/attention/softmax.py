"""The softmax of a few queries' scores, in place."""

from math import inf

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
from ...ops.schema import LOWEST
from ..activations import LOG2_E, exp2
from ..products.block import Lines
from .scores import Terms

UNROLL = 4


@subroutine
def softmax(terms: Terms, scores: Lines, rows: Value, keys: Value, shares: Pointer) -> None:
    """Leaves the exponentials in `scores`, and in `shares` what each row of them must be multiplied by."""
    scoring, is_plain = terms.scoring, terms.are_plain
    scale, has_mask = select(is_plain, scoring.scale, 1), is_plain & terms.mask.start.present
    dtype, width = scores.start.dtype, lanes_of(scores.start.dtype)
    padded = round_up(keys, width)
    for row in loop(rows):
        line, highest = scores.at(row), Variable(lift(-inf, dtype, width))
        with when(~is_plain):
            for lanes in vectors(keys, dtype):
                whole = lanes._replace(mask=None)
                line[whole] = terms.score(line[whole], row, lanes)
        for lanes in vectors(keys, dtype, UNROLL):
            whole = lanes._replace(mask=None)
            score = Variable(line[whole] * scale)
            with when(has_mask):
                score.value += terms.mask.at(row, lanes)
            line[whole] = present = lanes.only(score.value, otherwise=-inf)
            highest.value = maximum(highest.value, present.fold(maximum, width))
        shares[row] = peak = highest.value.fold(maximum)
        with when(scoring.masked_to_zero & (peak <= LOWEST), rarely=True):
            shares[row] = 0  # from which every weight underflows, and a NaN stays one
    for row in loop(rows):
        line, peak, sums = scores.at(row), shares[row], Variable(lift(0, dtype, width))
        for lanes in vectors(padded, dtype, UNROLL):
            line[lanes] = weights = exp2((line[lanes] - peak) * LOG2_E)
            sums.value += lanes.only(weights).fold(lanes=width)
        total = sums.value.fold()
        shares[row] = select(total > 0, 1 / total, 1)
        with when(scoring.nan_to_zero & (total != total), rarely=True):
            for start in loop(0, padded, width):
                line[Lanes(start, width)] = 0
