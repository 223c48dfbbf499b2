"""Where a grid of flags, such as one for each token of each text, lies in a tensor's memory."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..analysis.sizes import Dim, Shape, count, quotient


class Factor(NamedTuple):
    size: Dim
    is_flagged: bool = False
    """Whether it is an axis of the grid."""


Layout = tuple[Factor, ...]
"""The tensor's elements as a nest of loops, outermost first. A Reshape does not change it."""


def layout_of(factors: Iterable[Factor]) -> Layout:
    """In the one spelling that makes equal layouts compare equal."""
    merged: list[Factor] = []
    for factor in (each for each in factors if each.size != 1):
        joins = merged and not merged[-1].is_flagged and not factor.is_flagged
        merged.append(Factor(merged.pop().size * factor.size) if joins else factor)
    return tuple(merged)


def leading(shape: Shape) -> Layout:
    """The grid is the first two axes."""
    return layout_of([Factor(shape[0], True), Factor(shape[1], True), Factor(count(shape[2:]))])


def grid_of(layout: Layout) -> Shape:
    return (1, *(factor.size for factor in layout if factor.is_flagged))[-2:]


def by_axis(layout: Layout, shape: Shape) -> list[list[Factor]] | None:
    """The factors that make up each axis. None if an axis of the grid is cut."""
    rest, axes = list(layout), []
    for size in shape:
        axes.append(own := list[Factor]())
        while size != 1:
            if not rest:
                return None
            if (left := quotient(size, rest[0].size)) is not None:
                own.append(rest.pop(0))
            elif not rest[0].is_flagged and (left := quotient(rest[0].size, size)) is not None:
                own.append(Factor(size))
                rest[0], left = Factor(left), 1
            else:
                return None
            size = left
    return None if rest else axes


def carried(
    layout: Layout, result: Shape, source: Shape, origins: Sequence[int | None]
) -> tuple[Layout, bool] | None:
    """The layout in a source of the result, and whether the grid is transposed there.

    `origins` has, for each axis of the result, the source's axis that it follows index by index, if any.
    """
    if (axes := by_axis(layout, result)) is None:
        return None
    kept = {
        origin: axis
        for axis, origin in enumerate(origins)
        if origin is not None and source[origin] == result[axis]
    }
    flagged = [axis for axis, factors in enumerate(axes) if any(each.is_flagged for each in factors)]
    order = [kept[origin] for origin in sorted(kept) if kept[origin] in flagged]
    if len(order) < len(flagged):
        return None
    factors = (axes[kept[origin]] if origin in kept else [Factor(size)] for origin, size in enumerate(source))
    return layout_of(each for part in factors for each in part), order != flagged
