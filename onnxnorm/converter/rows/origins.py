"""The nodes that read only some rows of an input: those that select, and those that apply a mask."""

from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from ...ops.schema import DOMAIN
from ..analysis.fact import FLOATS, RESHAPES, attribute, known, op
from ..analysis.shapes import slices
from ..analysis.sizes import Shape, count, fits, is_static
from .layout import Layout, leading
from .marks import Mark, Masked, Picked
from .survey import Survey

_LONG = 1 << 10  # stands for an open size, to tell a slice of a few rows from one of nearly all


class Origin(NamedTuple):
    port: int
    mark: Mark
    layout: Layout
    reads: tuple[ir.Value | None, ...]
    sizes: Shape
    """Those that the mark has to know."""
    finite: bool


def origins(node: ir.Node, survey: Survey) -> Iterator[Origin]:
    facts, name = survey.facts, op(node)
    for port, value in enumerate(node.inputs):
        if (
            facts[value].dtype not in FLOATS
            or len(shape := facts[value].shape or ()) < 2
            or survey.after(value) < 0
        ):
            continue
        found = None
        if name in ("Mul", f"{DOMAIN}.ReduceDot") and port < 2:
            found = _masked(port, shape, known(node.inputs[1 - port]), survey, finite=True)
        elif name == "Where" and port:
            found = _masked(port, shape, known(node.inputs[0]), survey, finite=False, inverted=port == 2)
        elif name == "MatMul" and port:
            found = _weighted(port, shape, known(node.inputs[0]), (shape[0], 1, shape[1]), survey)
        elif name == "Einsum" and _weighs_rows(node, port):
            found = _weighted(port, shape, known(node.inputs[1 - port]), shape[:2], survey)
        elif name in ("Gather", "GatherElements", "GatherND", "Slice") and not port:
            found = _picked(node, shape, survey)
        if found and found.sizes[1] != 1:
            yield found


def _masked(
    port: int, shape: Shape, mask: ir.Value, survey: Survey, finite: bool, inverted: bool = False
) -> Origin | None:
    def is_by_row(value: ir.Value) -> bool:
        own = survey.facts[value].shape or ()
        return len(own) == len(shape) and own[1] == shape[1] and fits(own, shape)

    if not survey.may_be_mask(mask) or not is_by_row(mask):
        return None
    # No cast makes anything else of a 0.
    for source in survey.editor.upstream(mask, ("Expand",) if inverted else ("Expand", "Cast")):
        if not is_by_row(source):
            break
        mask = source
    is_narrow = count(known(survey.facts[mask].shape)[2:]) == 1
    if finite and not is_narrow:  # more likely a gate than a mask
        return None
    mark = Masked(mask, len(shape), len(shape) if is_narrow else 2, inverted)
    return Origin(port, mark, leading(shape), (mask,), shape[:2], finite)


def _weighs_rows(einsum: ir.Node, port: int) -> bool:
    operands = attribute(einsum, "equation").replace(" ", "").partition("->")[0].split(",")
    return len(operands) == 2 and operands[port][:2] == operands[1 - port]


def _weighted(port: int, shape: Shape, weights: ir.Value, wanted: Shape, survey: Survey) -> Origin | None:
    """Pooling as a product with one row of weights for each sample."""
    own = survey.facts[weights].shape or ()
    if len(shape) != 3 or own != wanted or not survey.may_be_mask(weights):
        return None
    return Origin(
        port, Masked(weights, len(own), len(own)), leading(shape), (weights,), shape[:2], finite=True
    )


def _picked(node: ir.Node, shape: Shape, survey: Survey) -> Origin | None:
    sources = (
        survey.facts[each].shape or () for each in survey.editor.upstream(known(node.inputs[0]), RESHAPES)
    )
    unflattened = next(
        (it for it in sources if len(it) > 2 and (count(it[:2]), count(it[2:])) == shape), None
    )
    outer = 1 if unflattened else 2  # axes
    if len(shape) <= outer or not _selects_few_rows(node, shape, outer, survey):
        return None
    whole = unflattened or shape
    spread = shape if op(node) == "GatherElements" else None
    mark = Picked(node, (*shape[:outer], *[1] * (len(shape) - outer)), spread)
    return Origin(
        0, mark, leading(whole), tuple(node.inputs[1:]), (*whole[:2], *(spread or ())), finite=False
    )


def _selects_few_rows(node: ir.Node, shape: Shape, outer: int, survey: Survey) -> bool:
    """Whether it indexes only the first `outer` axes, and probably leaves most of what they hold."""
    inputs = survey.facts.of_inputs(node)
    if op(node) == "Slice":
        cuts = slices(node, *inputs[1:])
        if not cuts or not all(is_static(cut) and cut[0] % len(shape) < outer for cut in cuts):
            return False
        lengths = (range(size if isinstance(size := shape[cut[0]], int) else _LONG) for cut in cuts)
        return any(2 * len(it[slice(*cut[1:])]) <= len(it) for it, cut in zip(lengths, cuts, strict=True))
    if (indices := known(inputs[1]).shape) is None:
        return False
    if op(node) == "GatherND":
        return is_static(indices[-1:]) and attribute(node, "batch_dims", 0) + indices[-1] <= outer
    axis = attribute(node, "axis", 0) % len(shape)
    picks = indices[axis] if op(node) == "GatherElements" else count(indices)
    return (
        axis < outer
        and picks != shape[axis]
        and not (is_static((picks, shape[axis])) and 2 * picks > shape[axis])
    )
