"""Lists of integers whose length is known when the code runs: shapes and axes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..jit import (
    INT8,
    INT64,
    Number,
    Pointer,
    Value,
    Variable,
    lift,
    loop,
    print_into,
    select,
    stack,
    subroutine,
    text,
    when,
)
from ..ops.schema import MAX_RANK

_TEXT_BYTES = 256


class Dims(NamedTuple):
    values: Pointer
    rank: Value

    @staticmethod
    def of(*sizes: Number) -> Dims:
        dims = Dims.blank(len(sizes))
        for axis, size in enumerate(sizes):
            dims.values[axis] = size
        return dims

    @staticmethod
    def blank(rank: Number) -> Dims:
        return Dims(stack(INT64, MAX_RANK), lift(rank))

    @property
    def last(self) -> Value:
        return self.values[self.rank - 1]

    @property
    def leading(self) -> Dims:
        """All but the last."""
        return Dims(self.values, self.rank - 1)

    def each(self) -> Iterator[tuple[Value, Value]]:
        for axis in loop(self.rank):
            yield axis, self.values[axis]

    def copy(self) -> Dims:
        dims = Dims.blank(self.rank)
        for axis, size in self.each():
            dims.values[axis] = size
        return dims

    def followed_by(self, size: Value) -> Dims:
        dims = self.copy()
        dims.values[self.rank] = size
        return dims._replace(rank=self.rank + 1)

    def with_last(self, size: Value) -> Dims:
        return self.leading.followed_by(size)

    def stretch(self, other: Dims) -> Value:
        """Grows in place, as broadcasting with `other` would. False if they clash, or the rank would grow."""
        return _stretch(*self, *other)

    def product(self) -> Value:
        return _product(*self)

    def equals(self, other: Dims) -> Value:
        return _equal(*self, *other)

    def text(self) -> Pointer:
        """As in "[2, 3]", cut short if it is very long."""
        buffer = stack(INT8, _TEXT_BYTES)
        _write(buffer, *self)
        return buffer


@subroutine
def _product(values: Pointer, rank: Value) -> Value:
    product = Variable(1)
    for axis in loop(rank):
        product.value *= values[axis]
    return product.value


@subroutine
def _equal(values: Pointer, rank: Value, others: Pointer, other_rank: Value) -> Value:
    equal = Variable(rank == other_rank)
    with when(equal.value):
        for axis in loop(rank):
            equal.value &= values[axis] == others[axis]
    return equal.value


@subroutine
def _stretch(values: Pointer, rank: Value, others: Pointer, other_rank: Value) -> Value:
    fits = Variable(other_rank <= rank)
    with when(fits.value):
        last = values + (rank - other_rank)
        for axis in loop(other_rank):
            last[axis] = select(last[axis] == 1, others[axis], last[axis])
            fits.value &= (others[axis] == 1) | (others[axis] == last[axis])
    return fits.value


@subroutine
def _write(buffer: Pointer, values: Pointer, rank: Value) -> None:
    used = Variable(0)

    def append(template: Pointer, number: Number = 0) -> None:
        used.value += print_into(buffer + used.value, _TEXT_BYTES - used.value, template, number)

    append(text("["))
    for axis in loop(rank):
        append(text(", %lld").where(axis > 0, text("%lld")), values[axis])
    append(text("]"))
