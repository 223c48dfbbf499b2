"""The ways to filter along one axis: a few outputs from a few taps, through products of their transforms."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import chain
from operator import add, sub
from typing import NamedTuple

from numpy.polynomial import Polynomial

from ...jit import Value

Transform = Callable[[Sequence[Value]], list[Value]]
Grid = list[list[Value]]


class Scheme(NamedTuple):
    outputs: int
    taps: int
    of_inputs: Transform
    of_taps: Transform
    of_products: Transform
    points: int
    stride: int = 1

    @property
    def inputs(self) -> int:
        return (self.outputs - 1) * self.stride + self.taps


def winograd(taps: int, pairs: Sequence[float]) -> Scheme:
    """Toom-Cook at 0 and infinity, and at each of the `pairs` with either sign."""
    squares = [point * point for point in pairs]
    whole = Polynomial.fromroots(squares)
    others = [whole // Polynomial.fromroots([square]) for square in squares]
    outputs = 2 * len(pairs) + 3 - taps

    def at_pair(even: Value, odd: Value, point: float) -> list[Value]:
        return [even + odd * point, even - odd * point]

    def of_inputs(d: Sequence[Value]) -> list[Value]:
        middle = (
            at_pair(_sum(it.coef, d[2::2]), _sum(it.coef, d[1::2]), point)
            for point, it in zip(pairs, others, strict=True)
        )
        return [_sum(whole.coef, d[::2]), _sum(whole.coef, d[1::2]), *chain.from_iterable(middle)]

    def of_taps(g: Sequence[Value]) -> list[Value]:
        """Without the usual divisors, which `of_products` applies to fewer numbers."""
        powers = [[square**power for power in range(taps)] for square in squares]
        middle = (
            at_pair(_sum(it, g[::2]), _sum(it, g[1::2]), point)
            for point, it in zip(pairs, powers, strict=True)
        )
        return [g[0], g[-1], *chain.from_iterable(middle)]

    def of_products(m: Sequence[Value]) -> list[Value]:
        by_parity = [list(map(combine, m[2::2], m[3::2])) for combine in (add, sub)]
        divisors = [2 * square * it(square) for square, it in zip(squares, others, strict=True)]
        results = []
        for power in range(outputs):
            factors = [point**power / divisor for point, divisor in zip(pairs, divisors, strict=True)]
            ends = [1 / whole(0) * (power == 0), float(power == outputs - 1)]
            results.append(_sum([*factors, *ends], [*by_parity[power % 2], *m[:2]]))
        return results

    return Scheme(outputs, taps, of_inputs, of_taps, of_products, outputs + taps - 1)


def with_stride(even: Scheme) -> Scheme:
    """Three taps at a stride of 2: the outer two filter the even inputs, and the middle one the odd."""
    return Scheme(
        even.outputs,
        3,
        lambda d: [*even.of_inputs(d[::2]), *d[1::2]],
        lambda g: [*even.of_taps(g[::2]), *[g[1]] * even.outputs],
        lambda m: list(map(add, even.of_products(m[: even.points]), m[even.points :])),
        even.points + even.outputs,
        stride=2,
    )


def _sum(factors: Iterable[float], values: Sequence[Value]) -> Value:
    """A factor of 1 goes first, so that each other term is one multiply-add."""
    terms = [(round(float(it), 12), value) for it, value in zip(factors, values, strict=False) if it]
    terms.sort(key=lambda term: term[0] != 1)
    return reduce(add, (value if factor == 1 else value * factor for factor, value in terms))


DIRECT = Scheme(1, 1, list, list, list, 1)
_SIX, _EIGHT = (2 / 3, 3 / 2), (1 / 2, 1, 2)
SQUARE = winograd(3, _SIX)
"""F(4, 3). At these points it is about as accurate in two dimensions as the direct sum."""
STRIDED = with_stride(winograd(2, (1,)))
PLANS = (
    (DIRECT, DIRECT),
    (SQUARE, SQUARE),
    (STRIDED, STRIDED),
    (DIRECT, STRIDED),
    *((DIRECT, winograd(taps, _SIX)) for taps in (2, 3, 5)),
    *((DIRECT, winograd(taps, _EIGHT)) for taps in (3, 4, 5)),
)
"""Down, and across. Along a signal, eight points save a quarter more, and err three times as much."""
IN_SQUARES = 1
MANY_POINTS = 8


def both_ways(down: Transform, across: Transform, grid: Grid) -> Grid:
    columns = [down(column) for column in zip(*grid, strict=True)]
    return [across(row) for row in zip(*columns, strict=True)]
