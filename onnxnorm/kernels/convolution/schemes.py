"""The ways to filter along one axis: a few outputs from a few taps, through products of their transforms."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...jit import Value

Transform = Callable[[Sequence[Value]], list[Value]]
Grid = list[list[Value]]


class Scheme(NamedTuple):
    outputs: int
    taps: int
    of_inputs: Transform
    of_taps: Transform
    of_products: Transform

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1


# Winograd's F(4, 3) at 0, ±2/3, ±3/2 and infinity, where it is as accurate as the direct sum.
_A, _B = 2 / 3, 3 / 2
_PAIRS = ((_A, _B), (_B, _A))


def _inputs(d: Sequence[Value]) -> list[Value]:
    ends = [d[i] + d[i + 4] - d[i + 2] * (_A * _A + _B * _B) for i in (0, 1)]
    halves = [(d[4] - d[2] * other**2, d[3] - d[1] * other**2, point) for point, other in _PAIRS]
    return [
        ends[0],
        *(even + odd * (sign * point) for even, odd, point in halves for sign in (1, -1)),
        ends[1],
    ]


def _taps(g: Sequence[Value]) -> list[Value]:
    """Without the usual divisors, which `_products` applies to fewer numbers."""
    evens = [(g[0] + g[2] * point**2, point) for point, _ in _PAIRS]
    return [g[0], *(even + g[1] * (sign * point) for even, point in evens for sign in (1, -1)), g[2]]


def _products(m: Sequence[Value]) -> list[Value]:
    by_parity = [(m[1] + m[2], m[3] + m[4]), (m[1] - m[2], m[3] - m[4])]
    results = []
    for power, end in enumerate((m[0], None, None, m[5])):
        of_a, of_b = (point**power / (2 * point**2 * (point**2 - other**2)) for point, other in _PAIRS)
        first, second = by_parity[power % 2]
        results.append(second * of_b + (first * of_a if end is None else first * of_a + end))
    return results


DIRECT, WINOGRAD = Scheme(1, 1, list, list, list), Scheme(4, 3, _inputs, _taps, _products)
PLANS = ((DIRECT, DIRECT), (DIRECT, WINOGRAD), (WINOGRAD, WINOGRAD))
"""Down, and across."""


def both_ways(down: Transform, across: Transform, grid: Grid) -> Grid:
    columns = [down(column) for column in zip(*grid, strict=True)]
    return [across(row) for row in zip(*columns, strict=True)]
