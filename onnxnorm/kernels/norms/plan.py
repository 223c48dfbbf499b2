"""Plans a walk over a tensor, set by set, whichever axes the sets lie along.

Vectors always lie on the contiguous axis: *along* a set if that axis is summed, else *across* the sets.
A set is cut into chunks small enough to sum in float32, and their sums are added in float64. The cuts depend
on the shape alone, so results do not depend on the number of threads.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...jit import (
    FLOAT64,
    INT64,
    DType,
    Value,
    Variable,
    branch,
    ceil_div,
    clamp,
    lanes_of,
    lift,
    loop,
    maximum,
    minimum,
    parallel,
    select,
    when,
)
from ..axes import Axes, Axis, Strides
from ..resources import Resources

CHUNK = 4096  # elements of one set that vectors along it add up at a time
CHUNK_ROWS = 16  # and that vectors across the sets do
MAX_SLOTS = 1024  # sets side by side
ACROSS_BYTES = 256 << 10  # their size: they are read twice, the second time from the cache
MAX_SPAN = 128  # longer runs fill vectors well enough without pooling
TASK = 32 << 10  # elements that are worth handing to another thread
FEW_BATCHES = 16  # with fewer, the threads share each
MAX_SLICES = 64
UNROLL = 4


class Chunk(NamedTuple):
    origin: Strides
    rows: Value
    length: Value
    strand: Value


class Plan:
    """For a tensor that is not empty.

    Where a set has only short runs of the contiguous axis, as in a channels-last group norm, each of the
    `span` positions in a run gets a *slot* that is walked like a set, and the slots' sums are pooled.

    A *strand* is a part of the walk that one thread does in order. There are `strands` of them.
    """

    def __init__(
        self, resources: Resources, axes: Axes, dtype: DType, most_strands: Value | None = None
    ) -> None:
        self.resources, self.dtype = resources, dtype
        axes = axes.merged()
        self.span = _pool_short_runs(axes)
        self.across = ~axes[0].summed
        self.kept, self.summed = _partition(axes, self.across)
        self.sets, self.run, self.rows = self.kept[0], self.summed[0], self.summed[1]
        slot_size = self.summed.size()
        self.set_size, self._size = slot_size * self.span, slot_size * self.kept.size()

        self._chunk_rows = select(self.across, CHUNK_ROWS, CHUNK // minimum(self.run.size, CHUNK))
        self._run_cuts = ceil_div(self.run.size, CHUNK)
        self._row_cuts = ceil_div(self.rows.size, self._chunk_rows)
        self.chunks = self._run_cuts * self._row_cuts * self.summed.size(2)

        fitting = select(self.across, self._slots_in_cache(slot_size), ceil_div(TASK, slot_size))
        self._batch_slots = minimum(fitting, self.sets.size)
        self._batch_size = self._batch_slots * slot_size
        self._set_cuts = ceil_div(self.sets.size, self._batch_slots)
        self._batches = self._set_cuts * self.kept.size(1)
        shared = clamp(self._batch_size // (2 * TASK), 1, minimum(self.chunks, MAX_SLICES))
        self.slices = select(self._batches < FEW_BATCHES, shared, 1)
        self._per_task = ceil_div(TASK, self._batch_size)
        if most_strands is not None:
            self.slices = minimum(self.slices, most_strands)
            self._per_task = maximum(self._per_task, ceil_div(self._batches, most_strands))
        self._per_task = select(self.slices > 1, self._batches, self._per_task)
        self._tasks = ceil_div(self._batches, self._per_task)
        self.strands = self._tasks * self.slices
        self.partials = resources.allocate(FLOAT64, select(self.slices > 1, self.slices * 2 * MAX_SLOTS, 0))

    def _slots_in_cache(self, slot_size: Value) -> Value:
        slots = ACROSS_BYTES // self.dtype.size // slot_size & -(UNROLL * lanes_of(self.dtype))
        slots = select(slots == 0, MAX_SLOTS, slots)  # none would fit, so at least stream well
        return maximum(minimum(slots, MAX_SLOTS) // self.span, 1) * self.span

    def batches(self) -> Iterator[tuple[Value, Strides, Value]]:
        """The strand, origin and count of neighbouring slots: in parallel, unless each is sliced."""
        for task in parallel(self.resources.pool, self._tasks, self._size >= 2 * TASK):
            for index in loop(task * self._per_task, minimum((task + 1) * self._per_task, self._batches)):
                first = index % self._set_cuts * self._batch_slots
                origin = self.kept.locate(
                    index // self._set_cuts, 1, Strides().after(first, self.sets.strides)
                )
                yield task, origin, minimum(self.sets.size - first, self._batch_slots)

    def chunk(self, number: Value, origin: Strides, strand: Value) -> Chunk:
        outer = number // self._run_cuts
        start, row = number % self._run_cuts * CHUNK, outer % self._row_cuts * self._chunk_rows
        origin = origin.after(start, self.run.strides).after(row, self.rows.strides)
        return Chunk(
            self.summed.locate(outer // self._row_cuts, 2, origin),
            minimum(self.rows.size - row, self._chunk_rows),
            minimum(self.run.size - start, CHUNK),
            strand,
        )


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
    summed.count.value = across.to(INT64)
    for axis in axes.each():
        for is_summed in branch(axis.summed):
            (summed if is_summed else kept).append(axis)
    return kept, summed
