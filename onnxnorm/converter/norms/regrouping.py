"""Says in terms of one shape which elements belong together in another shape of the same data."""

from collections.abc import Collection
from itertools import groupby
from typing import NamedTuple

from ..analysis.sizes import Shape, count, is_static, quotient


class Regrouping(NamedTuple):
    axes: frozenset[int]
    group: int = 1
    cut_axis: int | None = None
    """One of `axes`, of which only each of `group` slices is spanned."""


def regroup(shape: Shape, axes: Collection[int], new_shape: Shape) -> Regrouping | None:
    """The axes of `new_shape` that span the same sets of elements as `axes` of `shape`."""
    sized = [(axis in axes, dim) for axis, dim in enumerate(shape) if dim != 1]
    # Neighbouring axes that are all spanned, or all not, act as one. The next such run is last in this list.
    runs = [(spanned, count(dim for _, dim in run)) for spanned, run in groupby(sized, lambda pair: pair[0])][
        ::-1
    ]
    result = Regrouping(frozenset())
    for axis, dim in enumerate(new_shape):
        while dim != 1:
            if not runs or dim == 0:
                return None
            spanned, size = runs.pop()
            if (rest := quotient(size, dim)) is not None:
                runs += [(spanned, rest)] * (rest != 1)
                result, dim = result._replace(axes=result.axes | {axis} if spanned else result.axes), 1
            elif not spanned and result.group == 1 and is_static((size, dim)) and dim % size == 0:
                result, dim = result._replace(group=size, cut_axis=axis), dim // size
            else:
                return None
    return None if runs else result
