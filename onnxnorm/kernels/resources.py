"""What a kernel asks of its caller."""

from contextlib import AbstractContextManager
from typing import Protocol

from ..jit import Number, Pointer, Pool


class Resources(Protocol):
    pool: Pool

    def allocate(self, dtype: str, count: Number) -> Pointer:
        """Scratch memory on a cache line, which the caller frees. Not for use inside a parallel loop."""

    def borrow(self, dtype: str, count: Number) -> AbstractContextManager[Pointer]:
        """Scratch memory for a block of code on any thread. If there is none, the call fails at its end."""
