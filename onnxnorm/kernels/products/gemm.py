"""Shares a matrix product out among threads. The cuts depend on the shape alone."""

from collections.abc import Iterator
from typing import NamedTuple

from ...jit import Value, ceil_div, clamp, maximum, minimum, parallel, round_up, select
from ...ops.packing import PANEL
from ..resources import STREAMING_ROWS, TASK_WORK, WANTED_TASKS, Resources
from .block import Patch, Strips, multiply
from .epilogue import Layer
from .micro import MicroKernel
from .rows import Slab

MOST_TILES = 32  # that pass under one block of W
FEWEST_TILES = 8  # unless W is so small that reading it again costs nothing
CACHED_WEIGHTS = 1 << 16


class Extents(NamedTuple):
    rows: Value
    depth: Value
    columns: Value


def gemm(
    resources: Resources, kernel: MicroKernel, slabs: Iterator[Slab], w: Strips, columns: Value, layer: Layer
) -> None:
    """Y has at least one element."""
    for first, count, rows in slabs:
        for area in _areas(resources, kernel, Extents(count, w.depth, columns)):
            multiply(kernel, rows, w, layer.below(first), area, MOST_TILES * kernel.rows)


def _areas(resources: Resources, kernel: MicroKernel, extents: Extents) -> Iterator[Patch]:
    rows, depth, columns = extents
    layers, strips = ceil_div(rows, kernel.rows), ceil_div(columns, kernel.width)
    fewest = select(depth * columns <= CACHED_WEIGHTS, 2, FEWEST_TILES)
    for_threads = clamp(layers // fewest, 1, ceil_div(WANTED_TASKS, strips))
    parts = maximum(for_threads, ceil_div(layers, MOST_TILES))
    height = round_up(ceil_div(rows, parts), select(strips > 1, kernel.rows, kernel.tallest))
    strip_work = maximum(minimum(height, rows), STREAMING_ROWS) * (depth + PANEL) * kernel.width
    breadth = ceil_div(TASK_WORK, strip_work) * kernel.width
    down, across = ceil_div(rows, height), ceil_div(columns, breadth)
    for index in parallel(resources.pool, down * across, down * strips * strip_work >= 2 * TASK_WORK):
        top, start = index // across * height, index % across * breadth
        yield Patch(top, minimum(rows - top, height), start, minimum(columns - start, breadth))
