"""Sizes that are not known until run time. Two that compare equal are equal in every run.

A dimension is always a single term, such as `12 * batch`, so that dimensions divide one another.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from .polynomial import Polynomial, as_atom, atom, atoms, inverse, term, terms

Dim: TypeAlias = Any
"""An int, or a `Polynomial` in symbols with integer coefficients."""
Shape: TypeAlias = tuple[Dim, ...]

_MAX_BROADCAST = 16


@dataclass(eq=False)
class Symbol:
    name: str | None = None
    """What the model's inputs call it. Exporters give one name to sizes that differ, so it is only a hint."""
    signed: bool = False
    definition: Dim = None
    """The sum that it stands for."""
    at_most: Dim = None
    broadcast_of: frozenset[Dim] = frozenset()
    quotient_of: tuple[Dim, Dim] | None = None
    age: int = field(default_factory=itertools.count().__next__)


_symbols: WeakValueDictionary[Hashable, Symbol] = WeakValueDictionary()


def unknown(name: str | None = None, *, signed: bool = False) -> Dim:
    """A number that equals no other."""
    return atom(Symbol(name, signed))


def derived(*key: Hashable, **properties: Any) -> Dim:
    """A number of which little is known but that the same `key` gives the same number."""
    return atom(_symbols.setdefault(key, Symbol(**properties)))


def is_size(number: Dim) -> bool:
    """Whether it cannot be negative."""
    return all(c > 0 for c in terms(number).values()) and not any(s.signed for s in atoms(number))


def as_dim(number: Dim) -> Dim:
    if is_size(number) and len(terms(number)) <= 1:
        return number
    return derived("sum", number, definition=number if is_size(number) else None)


def expanded(dim: Dim) -> Dim:
    """Undoes `as_dim`, so that `(past + new) - new` is `past`."""
    symbol = as_atom(dim)
    return symbol.definition if symbol and symbol.definition is not None else dim


def is_static(shape: Shape | None) -> bool:
    return shape is not None and not any(isinstance(dim, Polynomial) for dim in shape)


def count(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The quotient, where it is whole in every run."""
    if len(terms(divisor)) != 1:
        return None
    [(monomial, factor)] = terms(divisor).items()
    parts = terms(dividend * inverse(term(monomial)))
    if any(c % factor or any(power < 0 for _, power in powers) for powers, c in parts.items()):
        return None
    return sum(term(powers, int(c // factor)) for powers, c in parts.items())


def floor_quotient(dividend: Dim, divisor: Dim) -> Dim:
    exact = quotient(dividend, divisor)
    return derived("quotient", dividend, divisor, quotient_of=(dividend, divisor)) if exact is None else exact


def ratio(a: Dim, b: Dim) -> int | None:
    """How many times `b` is in `a`, if that is fixed. Either may be a size that a Reshape worked out."""
    (top, bottom), (other_top, other_bottom) = (
        (as_atom(it) or Symbol()).quotient_of or (it, 1) for it in (a, b)
    )
    times = quotient(top * other_bottom, other_top * bottom)
    return times if isinstance(times, int) and times > 0 else None


def broadcast(*shapes: Shape) -> Shape:
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(_broadcast_dims(set(column) - {1}) for column in columns)[::-1]


def fits(shape: Shape | None, into: Shape) -> bool:
    """Whether `shape` broadcasts to `into` and cannot enlarge it."""
    return shape is not None and broadcast(shape, into) == into


def may_fit(shape: Shape | None, into: Shape) -> bool:
    """Whether `shape` will probably not enlarge `into`. An operator that relies on it must broadcast."""
    if shape is None or len(shape) > len(into):
        return False
    return all(
        dim == 1 or _may_equal(dim, other) for dim, other in zip(shape[::-1], into[::-1], strict=False)
    )


def alike(a: Shape | None, b: Shape | None) -> bool:
    """Whether two shapes have one rank and probably the same sizes, with the same proviso."""
    return a is not None and b is not None and len(a) == len(b) and all(map(_may_equal, a, b))


def _may_equal(a: Dim, b: Dim) -> bool:
    if is_static((a, b)) or 1 in (a, b):
        return bool(a == b)
    return len({symbol.name for symbol in map(as_atom, (a, b)) if symbol} - {None}) <= 1


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + tuple(shape)


def _broadcast_dims(dims: set[Dim]) -> Dim:
    static = [dim for dim in dims if not isinstance(dim, Polynomial)]
    if static or len(dims) <= 1:
        return max(static or dims, default=1)
    members = {member for dim in dims for member in (as_atom(dim) or Symbol()).broadcast_of or [dim]}
    # A slice no longer than another member, such as positions cut from a table, cannot enlarge that member.
    members = {member for member in members if (as_atom(member) or Symbol()).at_most not in members}
    if len(members) == 1:
        return members.pop()
    if len(members) > _MAX_BROADCAST:
        return unknown()
    return derived("broadcast", frozenset(members), broadcast_of=frozenset(members))
