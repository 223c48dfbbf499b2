"""Shares a convolution out among threads, in blocks of pixels and strips of filters."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...jit import (
    INT64,
    Value,
    Variable,
    ceil_div,
    leave,
    loop,
    maximum,
    minimum,
    parallel,
    select,
    when,
)
from ..products.weights import Packed
from ..resources import TASK_WORK, Resources
from .geometry import Axis, Span, Tiling
from .images import Image, Prologue, Result
from .taps import Filters

FEW_BLOCKS = 8  # with fewer, the threads share each


class Job(NamedTuple):
    """Neither X nor Y is empty."""

    x: Image
    samples: Value
    channels: Value
    axes: tuple[Axis, Axis]
    before: Prologue
    w: Packed
    """Its rows are the channels of each tap."""
    result: Result

    @property
    def filters(self) -> Value:
        return self.w.panels.columns

    @property
    def stored(self) -> Filters:
        return Filters(self.w.panels, self.channels)

    def sample(self, index: Value) -> "Job":
        down, across = self.axes
        return self._replace(
            x=self.x.after(index * self.channels * down.size * across.size),
            result=self.result.after(index * self.filters * down.length * across.length),
        )


Strip = Callable[[Value, Value], None]
"""Computes so many filters over a block, from a first one on."""


class Method(NamedTuple):
    prepare: Callable[[Resources, Job, Span, Span], Iterator[Strip]]
    """Takes a block of one sample, and yields once while it is ready."""
    breadth: int
    """Of a strip, in filters."""


def convolve(resources: Resources, job: Job, tiling: Tiling, method: Method) -> None:
    blocks, strips, (down, across) = (
        job.samples * tiling.blocks,
        ceil_div(job.filters, method.breadth),
        job.axes,
    )
    pixels = job.samples * maximum(down.length * across.length, 16)
    is_large = pixels * job.w.depth * job.filters >= 8 * TASK_WORK
    # Threads that share a block each prepare it: reading another core's would take longer.
    helpers = select(is_large & (blocks < FEW_BLOCKS), strips, 1)
    claims = resources.allocate(INT64, blocks * helpers)
    claims.clear(blocks * helpers)
    for task in parallel(resources.pool, blocks * helpers, is_large):
        block, start = task // helpers, task % helpers
        with when((claims + task).fetch_add(1) != 0):
            leave()
        own, spans = job.sample(block // tiling.blocks), tiling.block(block % tiling.blocks)
        for compute in method.prepare(resources, own, *spans):
            # Each thread goes on from a strip of its own, so that what it prefetches is what it reads next.
            for step in loop(strips):
                strip, is_mine = (start + step) % strips, Variable(True)
                with when((step > 0) & (helpers > 1)):
                    is_mine.value = (claims + block * helpers + strip).fetch_add(1) == 0
                with when(is_mine.value):
                    first = strip * method.breadth
                    compute(first, minimum(job.filters - first, method.breadth))
