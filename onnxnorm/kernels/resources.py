"""What a kernel asks of its caller."""

from contextlib import AbstractContextManager
from typing import Protocol

from ..jit import DType, Number, Pointer, Pool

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
