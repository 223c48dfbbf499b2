"""A piece is a plan for one of our nodes. It grows by rules, and only then is the graph changed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx_ir as ir

from ..ops.schema import MAX_RANK, OLDEST_BFLOAT16_OPSET
from .analysis.fact import FLOATS, SMALL, known, op
from .analysis.rounding import cancels, representable
from .analysis.sizes import broadcast, count
from .editor import MAX_CHAIN, Editor, Splice, other_input

SCALINGS = ("Mul", "Div")
SHIFTS = ("Add", "Sub")


class Refused(Exception):
    """Raised by a recogniser. The message is the reason that the report gives."""


class Objection(NamedTuple):
    node: ir.Node
    kind: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Piece(ABC):
    kind: str
    anchor: ir.Node
    """The node that it is named after."""
    x: ir.Value
    output: ir.Value
    """The last value that it has absorbed."""
    precision: str = "full"

    @property
    def anchors(self) -> tuple[ir.Node, ...]:
        """One for each thing that it counts as."""
        return (self.anchor,)

    @property
    def place(self) -> ir.Node:
        """The node that the new ones go before."""
        return known(self.output.producer())

    @abstractmethod
    def emit(self, splice: Splice) -> None: ...


P = TypeVar("P", bound=Piece)
Finding = Piece | Objection


def grow(piece: P, editor: Editor, rules: Sequence[Callable[[P, Editor], P | None]]) -> P:
    """Applies the first rule that fits, again and again, until none does."""
    while grown := next(filter(None, (rule(piece, editor) for rule in rules)), None):
        piece = grown
    return piece


def check_input(x: ir.Value | None, editor: Editor) -> None:
    """Refuses an input that no kernel takes."""
    fact = editor.facts[x]
    if fact.dtype not in FLOATS:
        raise Refused(f"its input's type is {fact.dtype.name.lower() if fact.dtype else 'not known'}")
    if fact.dtype == ir.DataType.BFLOAT16 and editor.opset < OLDEST_BFLOAT16_OPSET:
        raise Refused(f"bfloat16 needs opset {OLDEST_BFLOAT16_OPSET}")
    if not 1 <= (rank := len(fact.sizes or ())) <= MAX_RANK:
        raise Refused(f"its input's rank is {rank}")


def check_not_quantised(x: ir.Value | None, output: ir.Value, editor: Editor) -> None:
    quantised_after = any(node.op_type == "QuantizeLinear" for node in output.consumers())
    if quantised_after and editor.producer(x, ("DequantizeLinear", "com.microsoft.DequantizeLinear")):
        raise Refused("it is part of a quantised (QDQ) group")


class Step(NamedTuple):
    """A multiplication or an addition."""

    operand: Any
    """A float64 array if it is a small constant, else its `ir.Value`."""
    shape: Any
    output: ir.Value


def next_step(
    value: ir.Value, editor: Editor, ops: tuple[str, str], ignoring: Collection[str] = ()
) -> Step | None:
    """What alone reads `value`, if it is one of `SCALINGS` or `SHIFTS`. A Div or Sub is turned round."""
    node = editor.sole_reader(value, ops, ignoring=ignoring)
    if node is None:
        return None
    other = other_input(node, value)
    operand, shape = operand_of(other, editor), editor.facts[other].shape
    if op(node) == ops[1]:
        if node.inputs[0] is not value or isinstance(operand, ir.Value):
            return None
        with np.errstate(all="ignore"):
            operand = 1 / operand if ops == SCALINGS else -operand
        if not representable(operand, editor.facts[value].dtype or ir.DataType.FLOAT):
            return None
    return None if shape is None else Step(operand, shape, node.outputs[0])


def operand_of(value: ir.Value, editor: Editor) -> np.ndarray | ir.Value:
    fact = editor.facts[value]
    if isinstance(fact.fill, int | float):
        return np.array(fact.fill, np.float64)
    return value if fact.constant is None else fact.constant.astype(np.float64)


def is_taken_back(bias: np.ndarray, value: ir.Value, editor: Editor) -> bool:
    """Whether the constant steps after `value` cancel the `bias` in it. Then none of them may be folded."""
    peak = np.abs(bias)
    for _ in range(MAX_CHAIN):
        scaling = next_step(value, editor, SCALINGS)
        step = scaling or next_step(value, editor, SHIFTS)
        if step is None or isinstance(step.operand, ir.Value) or not _meet(bias.shape, step.operand.shape):
            break
        with np.errstate(all="ignore"):
            bias = bias * step.operand if scaling else bias + step.operand
            peak = np.maximum(peak * np.abs(step.operand) if scaling else peak, np.abs(bias))
            if not scaling and cancels(peak, bias):
                return True
        value = step.output
    return False


def _meet(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Whether two constants broadcast to a small one."""
    return all(m == n or 1 in (m, n) for m, n in zip(a[::-1], b[::-1], strict=False)) and (
        count(broadcast(a, b)) <= SMALL
    )
