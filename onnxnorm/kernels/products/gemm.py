"""Shares a matrix product out among threads. The cuts depend on the shape alone."""

from collections.abc import Iterator
from typing import NamedTuple

from ...jit import Value, ceil_div, clamp, maximum, minimum, parallel, round_up, select
from ...ops.packing import PANEL
from ..resources import STREAMING_ROWS, TASK_WORK, WANTED_TASKS, Resources
from .block import Patch, Strips, multiply
from .epilogue import Layer, Parted
from .micro import MicroKernel
from .rows import Slab

FEWEST_TILES = 8  # unless W is so small that reading it again costs nothing
CACHED_WEIGHTS = 1 << 16


class Extents(NamedTuple):
    rows: Value
    depth: Value
    columns: Value


def gemm(
    resources: Resources,
    kernel: MicroKernel,
    slabs: Iterator[Slab],
    w: Strips,
    columns: Value,
    layer: Layer | Parted,
) -> None:
    """Y has at least one element."""
    for slab in slabs:
        for area in _areas(resources, kernel, Extents(slab.height, w.depth, columns)):
            for own, part in layer.parts(area):
                multiply(
                    kernel,
                    slab,
                    w,
                    own,
                    part._replace(row=slab.first + part.row),
                    _most_tiles(kernel) * kernel.rows,
                )


def _most_tiles(kernel: MicroKernel) -> int:
    """That pass under one block of W. Integers go by so fast that their rows must stay in cache."""
    return 128 // kernel.rows if kernel.rounds else 32


def _areas(resources: Resources, kernel: MicroKernel, extents: Extents) -> Iterator[Patch]:
    rows, depth, columns = extents
    layers, strips = ceil_div(rows, kernel.rows), ceil_div(columns, kernel.width)
    fewest = select(depth * columns <= CACHED_WEIGHTS, 2, FEWEST_TILES)
    for_threads = clamp(layers // fewest, 1, ceil_div(WANTED_TASKS, strips))
    parts = maximum(maximum(for_threads & -2, 1), ceil_div(layers, _most_tiles(kernel)))
    height = round_up(ceil_div(rows, parts), select(columns > kernel.lanes, kernel.rows, kernel.tallest))
    strip_work = maximum(minimum(height, rows), STREAMING_ROWS) * (depth + PANEL) * kernel.width
    breadth = ceil_div(TASK_WORK, strip_work) * kernel.width
    down, across = ceil_div(rows, height), ceil_div(columns, breadth)
    for index in parallel(resources.pool, down * across, down * strips * strip_work >= 2 * TASK_WORK):
        top, start = index // across * height, index % across * breadth
        yield Patch(top, minimum(rows - top, height), start, minimum(columns - start, breadth))
