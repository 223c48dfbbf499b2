"""What a kernel asks of its caller."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import accumulate
from typing import Protocol

from ..jit import CACHE_LINE, DType, Number, Pointer, Pool, Value, round_up

TASK_WORK = 1 << 18  # multiplications that are worth handing to another thread
THREADED_ELEMENTS = 64 << 10  # a pass over so many is worth sharing
WANTED_TASKS = 16
STREAMING_ROWS = 4  # fewer rows take as long as this many: reading W is the work


class Resources(Protocol):
    pool: Pool

    def allocate(self, dtype: DType, count: Number) -> Pointer:
        """Scratch memory on a cache line, which the caller frees. Not for use inside a parallel loop."""

    def borrow(self, dtype: DType, count: Number) -> AbstractContextManager[Pointer]:
        """Scratch memory for a block of code on any thread. If there is none, the call fails at its end."""


@contextmanager
def borrow_each(resources: Resources, dtype: DType, counts: Sequence[Value]) -> Iterator[list[Pointer]]:
    """Several buffers in one, each on a cache line."""
    ends = list(accumulate(round_up(count, CACHE_LINE // dtype.size) for count in counts))
    with resources.borrow(dtype, ends[-1] + 1) as room:
        yield [room, *(room + end for end in ends[:-1])]
