"""Polynomials over any hashable atoms, with negative powers allowed.

They serve both for sizes (`12 * batch`) and for the algebra of values (`(x - mean) / deviation`). Arithmetic
returns a plain number whenever no atom is left, so `==` decides identities.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeAlias

Monomial: TypeAlias = frozenset[tuple[Any, int]]
"""Atoms, each with its power."""

ONE: Monomial = frozenset()


class Polynomial:
    def __init__(self, coefficients: Mapping[Monomial, float]) -> None:
        self.coefficients = coefficients

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.coefficients == other.coefficients

    def __hash__(self) -> int:
        return hash(frozenset(self.coefficients.items()))

    def __add__(self, other: Expression) -> Expression:
        return _collect([*terms(self).items(), *terms(other).items()])

    def __mul__(self, other: Expression) -> Expression:
        return _collect(
            (_product(left, right), a * b)
            for left, a in terms(self).items()
            for right, b in terms(other).items()
        )

    def __neg__(self) -> Expression:
        return self * -1

    def __sub__(self, other: Expression) -> Expression:
        return self + -other

    def __rsub__(self, other: Expression) -> Expression:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__


Expression: TypeAlias = int | float | Polynomial


def atom(key: Hashable, power: int = 1) -> Polynomial:
    return Polynomial({frozenset({(key, power)}): 1})


def term(powers: Iterable[tuple[Any, int]], coefficient: float = 1) -> Expression:
    return _collect([(frozenset(powers), coefficient)])


def terms(expression: Expression) -> Mapping[Monomial, float]:
    if isinstance(expression, Polynomial):
        return expression.coefficients
    return {ONE: expression} if expression else {}


def atoms(expression: Expression) -> set[Any]:
    return {key for monomial in terms(expression) for key, _ in monomial}


def as_atom(expression: Expression) -> Any:
    """The atom that `expression` is, if it is nothing more."""
    return next((key for key in atoms(expression) if expression == atom(key)), None)


def inverse(expression: Expression) -> Expression | None:
    """One over a single term."""
    if len(terms(expression)) != 1:
        return None
    [(monomial, coefficient)] = terms(expression).items()
    return term(((key, -power) for key, power in monomial), 1 / coefficient)


def close(found: Expression, wanted: Expression, tolerance: float) -> bool:
    """Whether each coefficient is the wanted one to within a relative `tolerance`."""
    scales = terms(wanted)
    return all(abs(d) <= tolerance * abs(scales.get(key, 1)) for key, d in terms(found - wanted).items())


def _product(left: Monomial, right: Monomial) -> Monomial:
    powers = dict(left)
    for key, power in right:
        powers[key] = powers.get(key, 0) + power
    return frozenset(item for item in powers.items() if item[1])


def _collect(summands: Iterable[tuple[Monomial, float]]) -> Expression:
    sums: dict[Monomial, float] = {}
    for monomial, coefficient in summands:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    sums = {monomial: coefficient for monomial, coefficient in sums.items() if coefficient}
    return Polynomial(sums) if sums.keys() - {ONE} else sums.get(ONE, 0)
