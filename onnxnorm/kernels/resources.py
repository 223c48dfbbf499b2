"""What a kernel asks of its caller."""

from typing import Protocol

from ..jit import Number, Pointer, Pool


class Resources(Protocol):
    pool: Pool

    def allocate(self, dtype: str, count: Number) -> Pointer:
        """Scratch memory on a cache line, which the caller frees. Not for use inside a parallel loop."""
