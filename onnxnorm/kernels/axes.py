"""A list of axes, each with a size and the strides of the tensors that are walked together."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from operator import and_
from typing import NamedTuple

from ..jit import (
    INT64,
    Lanes,
    Number,
    Pointer,
    Value,
    Variable,
    branch,
    choose,
    lift,
    loop,
    select,
    stack,
    when,
)

MAX_AXES = 40


class Strides(NamedTuple):
    """Steps, or offsets, in elements. A stride of 0 repeats that tensor along the axis."""

    dense: Number = 0  # the tensors that have every element
    result: Number = 0  # one value per set: an axis is summed over exactly where this is 0
    first: Number = 0  # two tensors that broadcast
    second: Number = 0

    def after(self, steps: Number, strides: Strides) -> Strides:
        return Strides(*(offset + steps * stride for offset, stride in zip(self, strides, strict=True)))

    def opaque(self) -> Strides:
        """Keeps LLVM from counting every tensor's address through all enclosing loops, which spills them."""
        return Strides(*(lift(offset).opaque() for offset in self))

    def equals(self, other: Strides) -> Value:
        return reduce(and_, (lift(mine) == theirs for mine, theirs in zip(self, other, strict=True)))


class Broadcast(NamedTuple):
    """An index into a tensor whose stride along the vector is 1 or 0."""

    lanes: Lanes
    offset: Number
    stride: Number

    def load(self, pointer: Pointer) -> Value:
        start = pointer + self.offset
        repeats = lift(self.stride) == 0
        return choose(repeats, lambda: lift(start[0], lanes=self.lanes.width), lambda: start[self.lanes])


class Axis(NamedTuple):
    size: Value
    strides: Strides

    @property
    def summed(self) -> Value:
        return lift(self.strides.result) == 0

    @property
    def extent(self) -> Strides:
        """The strides of an axis that would continue this one."""
        return Strides().after(self.size, self.strides)


class Axes:
    """Axes from the innermost outwards."""

    _WORDS = 1 + len(Strides._fields)

    def __init__(self) -> None:
        self._table = stack(INT64, MAX_AXES * self._WORDS)
        self.count = Variable(0)

    def __getitem__(self, index: Number) -> Axis:
        size, *strides = (self._table[lift(index * self._WORDS + word)] for word in range(self._WORDS))
        return Axis(size, Strides(*strides))

    def __setitem__(self, index: Number, axis: Axis) -> None:
        for word, value in enumerate((axis.size, *axis.strides)):
            self._table[index * self._WORDS + word] = value

    def each(self, start: Number = 0) -> Iterator[Axis]:
        for index in loop(start, self.count.value):
            yield self[index]

    def append(self, axis: Axis) -> None:
        self[self.count.value] = axis
        self.count.value += 1

    def merged(self) -> Axes:
        """The same walk in the fewest axes, and at least one."""
        merged = Axes()
        merged.append(Axis(lift(1), Strides(1, 1)))
        for axis in self.each():
            with when(axis.size != 1):
                last = merged.count.value - 1
                inner = merged[last]
                for continues in branch(axis.strides.equals(inner.extent)):
                    if continues:
                        merged[last] = Axis(inner.size * axis.size, inner.strides)
                    else:
                        merged.count.value -= (inner.size == 1).to(INT64)
                        merged.append(axis)
        return merged

    def size(self, start: int = 0) -> Value:
        """The product of the sizes from axis `start` outwards."""
        product = Variable(1)
        for axis in self.each(start):
            product.value *= axis.size
        return product.value

    def locate(self, index: Value, start: int, origin: Strides) -> Strides:
        """Where position `index` of the axes from `start` outwards lies."""
        rest, offsets = Variable(index), [Variable(offset) for offset in origin]
        for axis in self.each(start):
            for offset, stride in zip(offsets, axis.strides, strict=True):
                offset.value += rest.value % axis.size * stride
            rest.value //= axis.size
        return Strides(*(offset.value for offset in offsets))


class DenseAxes(Axes):
    """The axes of row-major tensors, each of which has only some of them."""

    def __init__(self) -> None:
        super().__init__()
        self._extents = [Variable(1) for _ in Strides._fields]

    def enclose(self, size: Value, kept: Number, first: Number = False, second: Number = False) -> None:
        """Adds an axis around the others, and says whether the result and each broadcast tensor have it."""
        strides = []
        for has, extent in zip(map(lift, (True, kept, first, second)), self._extents, strict=True):
            strides.append(select(has, extent.value, 0))
            extent.value *= select(has, size, 1)
        self.append(Axis(size, Strides(*strides)))
