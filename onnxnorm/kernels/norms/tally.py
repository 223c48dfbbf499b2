"""Sums a value over the axes along which a broadcast tensor repeats, during a walk with other business."""

from functools import partial

from ...jit import (
    Lanes,
    Pointer,
    Value,
    Variable,
    branch,
    lanes_of,
    loop,
    maximum,
    select,
    when,
)
from ..axes import Axes, DenseAxes
from .blocks import Site
from .dot import reduce_sum
from .plan import Plan

ADDITIONS = 32  # to each partial sum, at least, so that merging them is cheap beside the walk


class Tally:
    """Each strand of the walk adds to its own copy of the tensor, and the copies are summed at the end.

    Where the tensor repeats along the vectors, a copy holds a whole vector for each of its elements.
    """

    def __init__(self, axes: Axes, tensor: str, result: Pointer) -> None:
        """`tensor` is "first" or "second". `result` may be null."""
        self._tensor, self._result = tensor, result
        self._width = lanes_of(result.arithmetic)
        count, innermost = Variable(1), Variable(-1)
        for size, strides in axes.each():
            stride = getattr(strides, tensor)
            count.value *= select(stride == 0, 1, size)
            innermost.value = select((innermost.value < 0) & (size > 1), stride, innermost.value)
        self._count, self._spread = count.value, select(innermost.value == 1, 1, self._width)
        self.affordable = maximum(axes.size() // (self._count * self._spread * ADDITIONS), 1)
        """How many strands there may be."""

    def reserve(self, plan: Plan) -> None:
        size = select(self._result.present, plan.strands * self._count * self._spread, 0)
        self._copies = plan.resources.allocate(plan.dtype, size)
        with when(self._copies.present):
            self._copies.clear(size)

    def add(self, at: Site, value: Value) -> None:
        with when(self._copies.present):
            element = at.strand * self._count + getattr(at.offsets, self._tensor)
            place = self._copies + element * self._spread
            for repeats in branch(self._spread > 1):
                if repeats:
                    place[Lanes(0, self._width)] += at.lanes.only(value).fold(lanes=self._width)
                else:
                    place[at.lanes] += value

    @property
    def _state(self) -> tuple[Value, ...]:
        return self._copies.address, self._result.address, self._spread, self._count


def finish(plan: Plan, first: Tally, second: Tally) -> None:
    """Writes both results: in a loop, so that one copy of the code serves."""
    for turn in loop(2):
        copies, result, spread, count = map(partial(select, turn == 0), first._state, second._state)
        with when(Pointer(copies).present):
            axes = DenseAxes()
            axes.enclose(spread, kept=False)
            axes.enclose(count, kept=True)
            axes.enclose(plan.strands, kept=False)
            reduce_sum(
                plan.resources, axes, Pointer(copies, plan.dtype), Pointer(result, first._result.dtype)
            )
