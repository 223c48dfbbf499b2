"""The shape of a node's first output, where ONNX's own inference would lose track of symbolic sizes.

A rule is given its inputs' facts, all with shapes, and None for a skipped input.
"""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from ...ops.elementwise import BROADCASTING, ELEMENTWISE, MICROSOFT_GELUS
from .fact import Fact, attribute, op, reduced_axes
from .polynomial import Polynomial
from .sizes import Dim, Shape, as_dim, broadcast, count, derived, expanded, floor_quotient, is_size, unknown

_TO_THE_END = 2**31 - 1


def with_implied_rank(node: ir.Node, inputs: list[Any]) -> list[Any]:
    """Some nodes run only on one rank, so what was lost upstream can be found again."""
    x, *others = inputs
    if x.shape is not None:
        return inputs
    if op(node) in ("Conv", "ConvTranspose", "Concat") and others[0].shape is not None:
        dtype, rank = others[0].dtype, len(others[0].shape)
    elif op(node) == "Transpose" and "perm" in node.attributes:
        dtype, rank = x.dtype, len(attribute(node, "perm"))
    else:
        return inputs
    return [Fact(dtype, tuple(unknown() for _ in range(rank))), *others]


def counts_from_the_end(node: ir.Node, inputs: Sequence[Fact | None]) -> bool:
    """Whether the node does the same to its inputs' last axes however many come before them."""
    if op(node).startswith("Reduce"):
        return bool(attribute(node, "keepdims", 1)) and reduced_axes(node, inputs) is not None
    return op(node) in (*ELEMENTWISE, *MICROSOFT_GELUS, "CastLike")


def _elementwise(node: ir.Node, *inputs: Any) -> Shape:
    return broadcast(*(fact.shape for fact in inputs))


def _like_input(node: ir.Node, x: Any, *_: Any) -> Shape:
    return x.shape


def _matmul(node: ir.Node, a: Any, b: Any, *_: Any) -> Shape:
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    return (*broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)


def reshaped(node: ir.Node, x: Any, target: Fact) -> Shape | None:
    if target.elements is None:
        return None
    dims = [
        x.shape[axis] if size == 0 and not attribute(node, "allowzero") else size
        for axis, size in enumerate(target.elements)
    ]
    dims = [dim if dim == -1 else as_dim(dim) if is_size(dim) else unknown() for dim in dims]
    if -1 in dims:
        total, others = count(x.shape), count(dim for dim in dims if dim != -1)
        dims[dims.index(-1)] = floor_quotient(total, others)
    return tuple(dims)


def _flatten(node: ir.Node, x: Any) -> Shape:
    axis = attribute(node, "axis", 1)
    return count(x.shape[:axis]), count(x.shape[axis:])


def _constant_of_shape(node: ir.Node, target: Fact) -> Shape | None:
    return None if target.elements is None else tuple(map(as_dim, target.elements))


def _expand(node: ir.Node, x: Any, target: Fact) -> Shape | None:
    shape = _constant_of_shape(node, target)
    return None if shape is None else broadcast(x.shape, shape)


def _tile(node: ir.Node, x: Any, repeats: Fact) -> Shape | None:
    times = _constant_of_shape(node, repeats)
    return None if times is None else tuple(dim * n for dim, n in zip(x.shape, times, strict=True))


def _concat(node: ir.Node, *inputs: Any) -> Shape:
    columns = list(zip(*(fact.shape for fact in inputs), strict=True))
    # Off the axis all inputs agree, or the node fails: the plainest name for the size will do. Of equals
    # the last is the best: a cache comes first, and onnxruntime does not check one that is empty.
    dims = [min(column[::-1], key=lambda dim: isinstance(dim, Polynomial)) for column in columns]
    axis = attribute(node, "axis")
    dims[axis] = as_dim(sum(map(expanded, columns[axis])))
    return tuple(dims)


def _range(node: ir.Node, start: Any, limit: Any, delta: Any) -> Shape | None:
    if start.fill is None or limit.fill is None or delta.fill != 1 or not start.dtype.is_integer():
        return None
    length = limit.fill - start.fill
    return (as_dim(length),) if is_size(length) else None


def slices(node: ir.Node, *bounds: Fact | None) -> list[tuple[Any, ...]] | None:
    """A Slice's axis, start, end and step, per axis."""
    if any(bound and bound.elements is None for bound in bounds):
        return None
    given = [bound and bound.elements for bound in bounds]
    given = given or [attribute(node, name) for name in ("starts", "ends", "axes")]
    starts: Any
    starts, ends, axes, steps = [*given, None, None][:4]
    return list(zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True))  # type: ignore[arg-type]


def _slice(node: ir.Node, x: Any, *bounds: Fact | None) -> Shape | None:
    cuts = slices(node, *bounds)
    if cuts is None:
        return None
    dims = list(x.shape)
    for axis, *cut in cuts:
        dims[axis] = _slice_length(dims[axis], *cut)
    return tuple(dims)


def _slice_length(dim: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    if step > 0 and all(isinstance(number, int) for number in (dim, start, end)):
        return len(range(dim)[start:end:step])
    if step == 1 and start == -expanded(dim):
        start = 0
    if step != 1 or not is_size(start) or not is_size(end):
        return derived("slice", dim, start, end, step)
    if isinstance(end, int) and end >= _TO_THE_END:
        end = expanded(dim)
    if not is_size(end - start):
        return derived("slice", dim, start, end, step)
    if is_size(expanded(dim) - end):
        return as_dim(end - start)
    return derived("slice", dim, start, end, step, at_most=as_dim(end - start))


RULES: dict[str, Callable[..., Shape | None]] = {
    **dict.fromkeys(BROADCASTING, _elementwise),
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Expand": _expand,
    "Flatten": _flatten,
    "GroupNormalization": _like_input,
    "MatMul": _matmul,
    "MatMulInteger": _matmul,
    "Range": _range,
    "Reshape": reshaped,
    "Slice": _slice,
    "Tile": _tile,
}
