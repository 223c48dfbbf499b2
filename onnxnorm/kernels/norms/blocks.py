"""The sets that a thread takes through all their passes together, and the two ways to lay vectors on them.

Every norm and reduction is two operations on such a block: the `sums` of some terms over each set, and a
visit to all `elements`. What is known of each set lives in `per_set` arrays, which `slots` runs over.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...jit import (
    FLOAT64,
    DType,
    Lanes,
    Number,
    Pointer,
    Value,
    Variable,
    branch,
    cases,
    ceil_div,
    lanes_of,
    lift,
    loop,
    minimum,
    parallel,
    round_up,
    select,
    stack,
    vectors,
    when,
    whole_vectors,
)
from ..axes import Axes, Broadcast, Strides
from .plan import MAX_SLOTS, UNROLL, Chunk, Plan

CACHE_BYTES = 16 << 20
LONG_RUN = 128  # elements, from which aligning the stores repays one more vector
WRITE_AHEAD = 256  # elements


def exceeds_cache(axes: Axes, output: Pointer) -> Value:
    """Whether caching the output would only push the input out."""
    return axes.size() * output.dtype.size >= CACHE_BYTES


@dataclass
class Site:
    """One vector of a block. It indexes the dense tensors; its fields index the others."""

    lanes: Lanes
    offsets: Strides
    strides: Strides
    set: int | Lanes  # into the block's per-set arrays
    strand: Value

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

    def prefetch(self, pointer: Pointer, level: int) -> None:
        (pointer + self.offsets.dense + self.lanes.start).prefetch(self.lanes.width, level)


Terms = Callable[[Site], Sequence[Value]]


@dataclass
class Block(ABC):
    plan: Plan
    strand: Value
    origin: Strides
    count: Number = 1  # of slots
    known: Strides | None = None
    """The strides along a run, if this copy of the code is for a usual case."""
    capacity = 1

    @property
    def wide(self) -> DType:
        """The dtype of the sums."""
        return FLOAT64

    def per_set(self, dtype: DType | None = None) -> Pointer:
        """A new array with a value for each slot."""
        return stack(dtype or self.plan.dtype, self.capacity)

    def elements(self, once: bool = True) -> Iterator[Site]:
        """Unless each must be visited just `once`, vectors may overlap."""
        for _, chunks in self._slices():
            for chunk in chunks:
                yield from self._sites(chunk, once)

    def sums(self, count: int, terms: Terms) -> list[Pointer]:
        """Per-set sums of each of the terms, which are one or two."""
        plan, padded = self.plan, round_up(self.count, lanes_of(self.plan.dtype))
        first = plan.partials.where(
            plan.slices > 1, stack(self.wide, count * max(self.capacity, lanes_of(plan.dtype)))
        )

        def of_slice(index: Number) -> list[Pointer]:
            return [first + (index * count + term) * padded for term in range(count)]

        for index, chunks in self._slices():
            totals = of_slice(index)
            for lanes in whole_vectors(count * padded, self.wide):
                totals[0][lanes] = 0
            for chunk in chunks:
                self._add(chunk, terms, totals)
        totals = of_slice(0)
        for index in loop(1, plan.slices):
            for lanes in whole_vectors(count * padded, self.wide):
                totals[0][lanes] += of_slice(index)[0][lanes]
        return totals

    def _slices(self) -> Iterator[tuple[Value, Iterator[Chunk]]]:
        plan = self.plan
        share = ceil_div(plan.chunks, plan.slices)
        for index in parallel(plan.resources.pool, plan.slices, lift(True)):
            numbers = loop(index * share, minimum((index + 1) * share, plan.chunks))
            yield index, (plan.chunk(number, self.origin, self.strand + index) for number in numbers)

    def anticipate(self, at: Site, pointer: Pointer, busy: bool = False) -> None:
        """Prefetches the next block. For a large one that pays only if arithmetic keeps the core `busy`."""
        if busy:
            at.prefetch(pointer + self.count * self.plan.sets.strides.dense, level=2)

    def write(self, at: Site, output: Pointer, value: Value, past_cache: Value) -> None:
        if at.lanes.width > lanes_of(value.dtype):
            (output + at.offsets.dense + at.lanes.start).stream(value, past_cache)
        else:
            output[at] = value

    @abstractmethod
    def slots(self) -> Iterator[int | Lanes]:
        """Indices that cover the per-set arrays."""

    @abstractmethod
    def save(self, results: Pointer, values: Pointer) -> None:
        """Copies a per-set array to its place among the results of all sets, if those are wanted."""

    @abstractmethod
    def restore(self, results: Pointer, values: Pointer) -> None:
        """The reverse of `save`."""

    @abstractmethod
    def _sites(self, chunk: Chunk, once: bool) -> Iterator[Site]: ...

    @abstractmethod
    def _add(self, chunk: Chunk, terms: Terms, totals: list[Pointer]) -> None: ...


class Along(Block):
    """One set, with vectors along its runs."""

    def slots(self) -> Iterator[int]:
        yield 0

    def save(self, results: Pointer, values: Pointer) -> None:
        with when(results.present):
            results[lift(self.origin.result)] = values[0]

    def restore(self, results: Pointer, values: Pointer) -> None:
        values[0] = results[lift(self.origin.result)]

    def write(self, at: Site, output: Pointer, value: Value, past_cache: Value) -> None:
        with when(~past_cache):
            at.prefetch(output + WRITE_AHEAD, level=1)
        super().write(at, output, value, past_cache)

    def _runs(self, chunk: Chunk) -> Iterator[tuple[Strides, Strides]]:
        for row in loop(chunk.rows):
            yield chunk.origin.after(row, self.plan.rows.strides), self.known or self.plan.run.strides

    def _sites(self, chunk: Chunk, once: bool, aligned: bool = True) -> Iterator[Site]:
        """If `aligned`, a long run starts with a short vector, so that no store straddles two cache lines."""
        dtype = self.plan.dtype
        for origin, strides in self._runs(chunk):
            offsets = origin.opaque()
            head = select(chunk.length >= LONG_RUN, -lift(offsets.dense) & lanes_of(dtype) - 1, 0)
            for lanes in vectors(chunk.length, dtype, UNROLL, head if aligned else None, once):
                yield Site(lanes, offsets, strides, 0, chunk.strand)

    def _add(self, chunk: Chunk, terms: Terms, totals: list[Pointer]) -> None:
        for total, part in zip(totals, self._chunk_sums(chunk, len(totals), terms), strict=True):
            total[0] += part.to(self.wide)

    def _chunk_sums(self, chunk: Chunk, count: int, terms: Terms) -> list[Value]:
        dtype, width = self.plan.dtype, lanes_of(self.plan.dtype)
        sums = {n: [Variable(lift(0, dtype, n)) for _ in range(count)] for n in (UNROLL * width, width)}
        for at in self._sites(chunk, once=True, aligned=False):
            for running, term in zip(sums[at.lanes.width], terms(at), strict=True):
                running.value += at.lanes.only(term)
        return [
            (wide.value.fold(lanes=width) + rest.value).fold()
            for wide, rest in zip(*sums.values(), strict=True)
        ]


class SmallAlong(Along):
    """A set of one chunk, such as a transformer's row. All that is known of it stays in registers."""

    @property
    def wide(self) -> DType:
        return self.plan.dtype

    def elements(self, once: bool = True) -> Iterator[Site]:
        return self._sites(self._whole, once)

    def sums(self, count: int, terms: Terms) -> list[Pointer]:
        totals = [self.per_set() for _ in range(count)]
        for total, value in zip(totals, self._chunk_sums(self._whole, count, terms), strict=True):
            total[0] = value
        return totals

    def anticipate(self, at: Site, pointer: Pointer, busy: bool = False) -> None:
        at.prefetch(pointer + self.plan.sets.strides.dense, level=1)

    @property
    def _whole(self) -> Chunk:
        return Chunk(self.origin, self.plan.rows.size, self.plan.run.size, self.strand)


class Row(SmallAlong):
    """A small set that is one run."""

    def _runs(self, chunk: Chunk) -> Iterator[tuple[Strides, Strides]]:
        yield chunk.origin, self.known or self.plan.run.strides


class Across(Block):
    """Neighbouring sets, with one in each lane."""

    capacity = MAX_SLOTS

    def slots(self) -> Iterator[Lanes]:
        return whole_vectors(self.count, self.wide)

    def save(self, results: Pointer, values: Pointer) -> None:
        span = self.plan.span
        with when(results.present):
            for pooled in branch(span > 1):
                if pooled:
                    for index in loop(self.count // span):
                        results[self.origin.result // span + index] = values[index * span]
                else:
                    for lanes in vectors(self.count, self.plan.dtype):
                        (results + self.origin.result)[lanes] = values[lanes]

    def restore(self, results: Pointer, values: Pointer) -> None:
        for slot in loop(self.count):
            values[slot] = results[(self.origin.result + slot) // self.plan.span]

    def sums(self, count: int, terms: Terms) -> list[Pointer]:
        totals, span = super().sums(count, terms), self.plan.span
        with when(span > 1):
            for start in loop(0, self.count, span):
                pooled = [Variable(0.0) for _ in totals]
                for slot in loop(start, start + span):
                    for total, values in zip(pooled, totals, strict=True):
                        total.value += values[slot]
                for slot in loop(start, start + span):
                    for total, values in zip(pooled, totals, strict=True):
                        values[slot] = total.value
        return totals

    def _sites(self, chunk: Chunk, once: bool) -> Iterator[Site]:
        for row in loop(chunk.rows):
            for lanes in vectors(self.count, self.plan.dtype, UNROLL, once=once):
                yield self._site(chunk, row, lanes)

    def _add(self, chunk: Chunk, terms: Terms, totals: list[Pointer]) -> None:
        for lanes in vectors(self.count, self.plan.dtype, UNROLL):
            sums = [Variable(lift(0, self.plan.dtype, lanes.width)) for _ in totals]
            for row in loop(chunk.rows):
                for running, term in zip(sums, terms(self._site(chunk, row, lanes)), strict=True):
                    running.value += term
            for total, running in zip(totals, sums, strict=True):
                total[lanes._replace(mask=None)] += lanes.only(running.value).to(self.wide)

    def _site(self, chunk: Chunk, row: Value, lanes: Lanes) -> Site:
        return Site(
            lanes,
            chunk.origin.after(row, self.plan.rows.strides),
            self.plan.sets.strides,
            lanes,
            chunk.strand,
        )


class Usual(NamedTuple):
    """A case that deserves a copy of the code for itself."""

    kind: type[Along]
    strides: Strides
    """Along a run."""
    condition: Value


def blocks(plan: Plan, usual: Sequence[Usual] = ()) -> Iterator[Block]:
    """Runs over all sets, in parallel. The loop's body is written once for each kind of block."""
    is_small = plan.chunks == 1
    suits = {Along: ~is_small, SmallAlong: is_small, Row: is_small & (plan.rows.size == 1)}
    kinds: list[tuple[type[Along], Strides | None]] = [(Along, None), (SmallAlong, None)]
    choice = select(is_small, 1, 0)
    for kind, strides, condition in usual:
        choice = select(condition & suits[kind] & plan.run.strides.equals(strides), len(kinds), choice)
        kinds.append((kind, strides))

    for strand, origin, count in plan.batches():
        for across in branch(plan.across):
            if across:
                yield Across(plan, strand, origin, count)
                continue
            for chosen in cases(choice, range(len(kinds))):
                kind, known = kinds[chosen]
                for slot in loop(count):
                    yield kind(plan, strand, origin.after(slot, plan.sets.strides), known=known)
