"""Walks a tensor set by set, whichever axes the sets lie along, with vectors on its contiguous axis.

Every norm and reduction is two operations on a block of neighbouring sets: `sums` of some terms over each
set, and a visit to all `elements`. Vectors lie *along* a set if the contiguous axis is summed, else *across*
the sets.

A set is cut into pieces small enough to sum in float32, and their sums are added in float64. The cuts depend
on the shape alone, so results do not depend on the number of threads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..jit import (
    Lanes,
    Number,
    Pointer,
    Value,
    Variable,
    branch,
    ceil_div,
    choose,
    clamp,
    lanes_of,
    lift,
    loop,
    maximum,
    minimum,
    parallel,
    round_up,
    select,
    size_of,
    stack,
    vectors,
    when,
    whole_vectors,
)
from .axes import Axes, Axis, Strides
from .resources import Resources

MAX_SLOTS = 1024  # sets in a block
PIECE = 4096  # elements of one set that vectors along it add up at a time
PIECE_ROWS = 16  # and that vectors across the sets do
ALONG_BYTES = 16 << 10  # a block's size: it is read twice, the second time from the first-level cache
ACROSS_BYTES = 128 << 10  # or, as its rows must be long to stream well, from the second
MAX_SPAN = 128  # longer runs fill vectors well enough without pooling
TASK = 32 << 10  # elements that are worth handing to another thread
FEW_BLOCKS = 16  # with fewer, the threads share each block
MAX_SLICES = 64
UNROLL = 4


class Broadcast(NamedTuple):
    """An index into a tensor whose stride along the vector is 1 or 0."""

    lanes: Lanes
    offset: Number
    stride: Number

    def load(self, pointer: Pointer) -> Value:
        pointer += self.offset
        repeated = lambda: lift(pointer[0], lanes=self.lanes.width)  # noqa: E731
        return choose(lift(self.stride) == 0, repeated, lambda: pointer[self.lanes])


@dataclass
class Site:
    """One vector of a block. It indexes the dense tensors; its fields index the others."""

    lanes: Lanes
    offsets: Strides
    strides: Strides
    set: Value | Lanes  # into the block's per-set arrays

    @property
    def first(self) -> Broadcast:
        return Broadcast(self.lanes, self.offsets.first, self.strides.first)

    @property
    def second(self) -> Broadcast:
        return Broadcast(self.lanes, self.offsets.second, self.strides.second)

    def load(self, pointer: Pointer) -> Value:
        return (pointer + self.offsets.dense)[self.lanes]

    def store(self, pointer: Pointer, value: Value) -> None:
        (pointer + self.offsets.dense)[self.lanes] = value

    def prefetch(self, pointer: Pointer) -> None:
        (pointer + self.offsets.dense + self.lanes.start).prefetch(self.lanes.width)


class Piece(NamedTuple):
    origin: Strides
    rows: Value
    length: Value


Terms = Callable[[Site], Sequence[Value]]


class Traversal:
    """The plan for a tensor that is not empty.

    Where a set has only short runs of the contiguous axis, as in a channels-last group norm, each of the
    `span` positions in a run gets a *slot* that is walked like a set, and the slots' sums are pooled.
    """

    def __init__(self, resources: Resources, axes: Axes, dtype: str) -> None:
        self.resources, self.dtype = resources, dtype
        axes = axes.merged()
        self.span = _pool_short_runs(axes)
        self.across = ~axes[0].summed
        self.kept, self.summed = _partition(axes, self.across)
        self.sets, self.run, self.rows = self.kept[0], self.summed[0], self.summed[1]
        slot_size = self.summed.size()
        self.set_size = slot_size * self.span

        self.piece_length = minimum(self.run.size, PIECE)
        self.piece_rows = select(self.across, PIECE_ROWS, PIECE // self.piece_length)
        self.run_cuts = ceil_div(self.run.size, PIECE)
        self.row_cuts = ceil_div(self.rows.size, self.piece_rows)
        self.pieces = self.run_cuts * self.row_cuts * self.summed.size(2)

        self.block_slots = minimum(self._slots_in_cache(slot_size * size_of(dtype)), self.sets.size)
        self.block_size = self.block_slots * slot_size
        self.set_cuts = ceil_div(self.sets.size, self.block_slots)
        self.block_count = self.set_cuts * self.kept.size(1)
        shared = clamp(self.block_size // TASK, 1, minimum(self.pieces, MAX_SLICES))
        self.slices = select(self.block_count < FEW_BLOCKS, shared, 1)
        self.partials = resources.allocate("float64", select(self.slices > 1, self.slices * 2 * MAX_SLOTS, 0))

    def _slots_in_cache(self, slot_bytes: Value) -> Value:
        along = ALONG_BYTES // slot_bytes
        across = ACROSS_BYTES // slot_bytes & -(UNROLL * lanes_of(self.dtype))
        across = select(across == 0, MAX_SLOTS, across)  # no block would fit, so at least stream well
        return maximum(minimum(select(self.across, across, along), MAX_SLOTS) // self.span, 1) * self.span

    def blocks(self) -> Iterator[Block]:
        per_task = ceil_div(TASK, self.block_size)
        worthwhile = (self.slices == 1) & (self.block_count >= 2 * per_task)
        for task in parallel(self.resources.pool, ceil_div(self.block_count, per_task), worthwhile):
            for index in loop(task * per_task, minimum((task + 1) * per_task, self.block_count)):
                first = index % self.set_cuts * self.block_slots
                origin = self.kept.locate(
                    index // self.set_cuts, 1, Strides().after(first, self.sets.strides)
                )
                yield Block(self, origin, minimum(self.sets.size - first, self.block_slots))


def _pool_short_runs(axes: Axes) -> Value:
    """Joins a short summed innermost axis to the kept one around it, if that helps, and gives the span."""
    span = Variable(1)
    with when(axes.count.value > 2):
        run, sets = axes[0], axes[1]
        joins = sets.strides.equals(run.extent._replace(result=1))
        with when(run.summed & joins & (run.size <= MAX_SPAN) & axes[2].summed):
            span.value = run.size
            axes[0] = Axis(run.size * sets.size, run.strides._replace(result=1))
            axes.count.value -= 1
            for index in loop(1, axes.count.value):
                size, strides = axes[index + 1]
                axes[index] = Axis(size, strides._replace(result=strides.result * run.size))
    return span.value


def _partition(axes: Axes, across: Value) -> tuple[Axes, Axes]:
    """The kept axes (the sets, then any others) and the summed ones (the run, the rows, then any others)."""
    kept, summed, unit = Axes(), Axes(), Axis(lift(1), Strides())
    kept[0] = summed[0] = summed[1] = unit
    summed.count.value = across.to("int64")
    for axis in axes.each():
        for is_summed in branch(axis.summed):
            (summed if is_summed else kept).append(axis)
    return kept, summed


@dataclass
class Block:
    """Neighbouring sets that one thread, or a few together, take through all their passes."""

    plan: Traversal
    origin: Strides
    count: Value

    def per_set(self, dtype: str | None = None) -> Pointer:
        """A new array with a value for each slot."""
        return stack(dtype or self.plan.dtype, MAX_SLOTS)

    def slots(self) -> Iterator[Lanes]:
        """Vectors over the per-set arrays."""
        return whole_vectors(self.count, "float64")

    def save(self, results: Pointer, values: Pointer) -> None:
        """Copies a per-set array to its place among the results of all sets, if those are wanted."""
        span = self.plan.span
        with when(results.present):
            for pooled in branch(span > 1):
                if pooled:
                    for index in loop(self.count // span):
                        results[self.origin.result // span + index] = values[index * span]
                else:
                    self.save_slots(results, values)

    def save_slots(self, results: Pointer, values: Pointer) -> None:
        """Like `save`, into an array that has every slot."""
        for lanes in vectors(self.count, self.plan.dtype):
            (results + self.origin.result)[lanes] = values[lanes]

    def restore(self, results: Pointer, values: Pointer) -> None:
        """The reverse of `save`."""
        for slot in loop(self.count):
            values[slot] = results[(self.origin.result + slot) // self.plan.span]

    def elements(self) -> Iterator[Site]:
        plan = self.plan
        for _, pieces in self._slices():
            for piece in pieces:
                for across in branch(plan.across):
                    if across:
                        for row in loop(piece.rows):
                            for lanes in vectors(self.count, plan.dtype, UNROLL):
                                yield self._across(piece, row, lanes)
                    else:
                        for slot in loop(self.count):
                            yield from self._along(piece, slot)

    def sums(self, count: int, terms: Terms) -> list[Pointer]:
        """Per-set float64 sums of each of the `count` terms, which are one or two."""
        plan, padded = self.plan, round_up(self.count, lanes_of(self.plan.dtype))
        first = plan.partials.where(plan.slices > 1, stack("float64", count * MAX_SLOTS))

        def of_slice(index: Number) -> list[Pointer]:
            return [first + (index * count + term) * padded for term in range(count)]

        for index, pieces in self._slices():
            totals = of_slice(index)
            for lanes in whole_vectors(count * padded, "float64"):
                totals[0][lanes] = 0
            for piece in pieces:
                for across in branch(plan.across):
                    (self._add_across if across else self._add_along)(piece, terms, totals)
        totals = of_slice(0)
        for index in loop(1, plan.slices):
            for lanes in whole_vectors(count * padded, "float64"):
                totals[0][lanes] += of_slice(index)[0][lanes]
        with when(plan.span > 1):
            self._pool(totals)
        return totals

    def _slices(self) -> Iterator[tuple[Value, Iterator[Piece]]]:
        plan = self.plan
        share = ceil_div(plan.pieces, plan.slices)
        for index in parallel(plan.resources.pool, plan.slices, lift(True)):
            yield index, map(self._piece, loop(index * share, minimum((index + 1) * share, plan.pieces)))

    def _piece(self, index: Value) -> Piece:
        plan, outer = self.plan, index // self.plan.run_cuts
        start, row = index % plan.run_cuts * PIECE, outer % plan.row_cuts * plan.piece_rows
        origin = self.origin.after(start, plan.run.strides).after(row, plan.rows.strides)
        return Piece(
            plan.summed.locate(outer // plan.row_cuts, 2, origin),
            minimum(plan.rows.size - row, plan.piece_rows),
            minimum(plan.run.size - start, PIECE),
        )

    def _along(self, piece: Piece, slot: Value) -> Iterator[Site]:
        plan = self.plan
        for row in loop(piece.rows):
            offsets = piece.origin.after(slot, plan.sets.strides).after(row, plan.rows.strides)
            for lanes in vectors(piece.length, plan.dtype, UNROLL):
                yield Site(lanes, offsets, plan.run.strides, slot)

    def _across(self, piece: Piece, row: Value, lanes: Lanes) -> Site:
        return Site(lanes, piece.origin.after(row, self.plan.rows.strides), self.plan.sets.strides, lanes)

    def _add_along(self, piece: Piece, terms: Terms, totals: list[Pointer]) -> None:
        dtype, width = self.plan.dtype, lanes_of(self.plan.dtype)
        for slot in loop(self.count):
            sums = {
                lanes: [Variable(lift(0, dtype, lanes)) for _ in totals] for lanes in (UNROLL * width, width)
            }
            for at in self._along(piece, slot):
                for partial, term in zip(sums[at.lanes.width], terms(at), strict=True):
                    partial.value += at.lanes.only(term)
            for total, wide, narrow in zip(totals, *sums.values(), strict=True):
                total[slot] += (wide.value.fold(lanes=width) + narrow.value).fold().to("float64")

    def _add_across(self, piece: Piece, terms: Terms, totals: list[Pointer]) -> None:
        for lanes in vectors(self.count, self.plan.dtype, UNROLL):
            sums = [Variable(lift(0, self.plan.dtype, lanes.width)) for _ in totals]
            for row in loop(piece.rows):
                for partial, term in zip(sums, terms(self._across(piece, row, lanes)), strict=True):
                    partial.value += term
            for total, partial in zip(totals, sums, strict=True):
                total[lanes._replace(mask=None)] += lanes.only(partial.value).to("float64")

    def _pool(self, totals: list[Pointer]) -> None:
        for start in loop(0, self.count, self.plan.span):
            pooled = [Variable(0.0) for _ in totals]
            for slot in loop(start, start + self.plan.span):
                for total, values in zip(pooled, totals, strict=True):
                    total.value += values[slot]
            for slot in loop(start, start + self.plan.span):
                for total, values in zip(pooled, totals, strict=True):
                    values[slot] = total.value
