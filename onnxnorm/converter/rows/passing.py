"""The operators that compute each row of their result from the same row of an input."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from ...ops.elementwise import ELEMENTWISE, MICROSOFT_GELUS
from ...ops.graphs import opset_of
from ...ops.schema import DOMAIN
from ..analysis.fact import FLOATS, RESHAPES, Fact, attribute, known, op, permutation, reduced_axes
from ..analysis.foreign import named, swapped
from ..analysis.inference import Facts


class Passage(NamedTuple):
    port: int
    origins: Sequence[int | None] | None
    """For each axis of the result, the source's that it follows. None if only the shape changes."""
    stays_finite: bool
    """Whether a row of zeros, or of other harmless numbers, gives a finite one."""


Origins = dict[int, list[int | None]]
"""By input."""


class _Step(NamedTuple):
    node: ir.Node
    inputs: list[Fact | None]
    rank: int
    """Of the result."""
    opset: int

    def rank_of(self, index: int) -> int:
        return len(known(known(self.inputs[index]).shape))

    def aligned(self, indices: Collection[int], but: Collection[int] = ()) -> Origins:
        """As broadcasting aligns those inputs, except along some axes of the result."""
        mixed = {axis % self.rank for axis in but}
        return {
            index: [
                None
                if axis in mixed or axis < self.rank - self.rank_of(index)
                else axis + self.rank_of(index) - self.rank
                for axis in range(self.rank)
            ]
            for index in indices
            if index < len(self.inputs) and (fact := self.inputs[index]) and fact.shape is not None
        }

    def along(self, axes: Collection[int] | None, *indices: int) -> Origins:
        return {} if axes is None else self.aligned(indices or [0], but=axes)


Rule = Callable[[_Step], Origins]


def _elementwise(step: _Step) -> Origins:
    return step.aligned(range(len(step.inputs)))


def _from_axis(step: _Step, default: int = -1) -> Origins:
    return step.along(range(attribute(step.node, "axis", default) % step.rank, step.rank))


def _softmax(step: _Step) -> Origins:
    return step.along([attribute(step.node, "axis", -1)]) if step.opset >= 13 else _from_axis(step, 1)


def _reduction(step: _Step) -> Origins:
    axes = reduced_axes(step.node, step.inputs)
    if axes is None or attribute(step.node, "keepdims", 1):
        return step.along(axes)
    return {0: [axis for axis in range(step.rank_of(0)) if axis not in axes]}


def _gather(step: _Step) -> Origins:
    axis = attribute(step.node, "axis", 0) % step.rank_of(0)
    return {0: [*range(axis), *[None] * step.rank_of(1), *range(axis + 1, step.rank_of(0))]}


def _sliced_axes(node: ir.Node, inputs: Sequence[Fact | None]) -> Sequence[int] | None:
    if len(inputs) > 3 and inputs[3]:
        return inputs[3].elements
    starts = known(inputs[1]).elements if len(inputs) > 1 else attribute(node, "starts")
    return attribute(node, "axes", None if starts is None else range(len(starts)))


def _product(step: _Step) -> Origins:
    is_plain = not any(attribute(step.node, name) for name in ("transA", "transBatchA"))
    return step.along([-1]) if is_plain and step.rank_of(1) == 2 <= step.rank_of(0) else {}


def _is_row_norm(node: ir.Node) -> bool:
    """Whether one of our norms runs over the last axis alone, and gives no statistics."""
    has_axes = any(name in node.attributes for name in ("axis", "begin_norm_axis"))
    return not has_axes and attribute(node, "group", 1) == 1 and not any(it.name for it in node.outputs[1:3])


_RULES: dict[str, Rule] = {
    **dict.fromkeys((*ELEMENTWISE, *MICROSOFT_GELUS, "Expand"), _elementwise),
    **named("", _softmax, "Softmax LogSoftmax"),
    **named(
        "", _from_axis, "LayerNormalization SimplifiedLayerNormalization RMSNormalization LpNormalization"
    ),
    **named("", _reduction, "ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare"),
    **named("", _product, "MatMul Gemm"),
    "Concat": lambda step: step.along([attribute(step.node, "axis")], *range(len(step.inputs))),
    "Split": lambda step: step.along([attribute(step.node, "axis", 0)]),
    "Slice": lambda step: step.along(_sliced_axes(step.node, step.inputs)),
    "Gather": _gather,
    "Transpose": lambda step: {0: list(permutation(step.node, step.rank))},
    "com.microsoft.MatMulNBits": lambda step: step.along([-1]),
    f"{DOMAIN}.XWPlusB": lambda step: step.along([-1], 0, 3),
    f"{DOMAIN}.LayerNorm": lambda step: step.along([-1] if _is_row_norm(step.node) else None, 0, 3),
    f"{DOMAIN}.Rotary": lambda step: {0: list(swapped((0, 1, 2, None), attribute(step.node, "transposed")))},
}
_MAY_OVERFLOW = {("Div", 1), ("Mod", 1), ("Pow", 1), ("Sqrt", 0), ("Log", 0), ("Exp", 0), ("Reciprocal", 0)}


def passages(node: ir.Node, result: ir.Value, facts: Facts, model: ir.Model) -> Iterator[Passage]:
    """Only of floats: an integer that is not what it should be could stop the run."""
    inputs, shape = facts.of_inputs(node), facts[result].shape
    if not shape or not inputs or facts[result].dtype not in FLOATS:
        return
    found: dict[int, list[int | None] | None] = {}
    if op(node) in RESHAPES:
        found = {0: None}
    elif op(node) in _RULES and all(it is None or it.shape is not None for it in inputs[:2]):
        found |= _RULES[op(node)](_Step(node, inputs, len(shape), opset_of(model) or 0))
    for index, origins in found.items():
        if known(inputs[index]).dtype in FLOATS:
            yield Passage(index, origins, _stays_finite(node, index, inputs))


def _stays_finite(node: ir.Node, index: int, inputs: list[Fact | None]) -> bool:
    if (op(node), index) == ("Pow", 0):
        return known(inputs[1]).fill in (1, 2, 3)
    return (op(node), index) not in _MAY_OVERFLOW
