"""Recognises the activation that follows a value, as one node or spelled out."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import onnx_ir as ir

from .analysis.algebra import Applied, Expansion, X
from .analysis.polynomial import Expression, atom, atoms, close
from .analysis.rounding import WIDENED, rounding
from .editor import Editor


class Formula(NamedTuple):
    """`activation(x) = result(function(argument))`."""

    activation: str
    function: str
    argument: Expression
    result: Callable[[Any], Expression] = lambda f: f


_CUBIC = math.sqrt(2 / math.pi) * (X + 0.044715 * X * X * X)

FORMULAS = (
    Formula("relu", "Relu", X),
    Formula("gelu", "Gelu", X),
    Formula("gelu", "Erf", X * math.sqrt(0.5), lambda f: 0.5 * X * (1 + f)),
    Formula("gelu_tanh", "GeluTanh", X),
    Formula("gelu_tanh", "Tanh", _CUBIC, lambda f: 0.5 * X * (1 + f)),
    Formula("gelu_tanh", "Sigmoid", 2 * _CUBIC, lambda f: X * f),
    Formula("silu", "Sigmoid", X, lambda f: X * f),
    Formula("quick_gelu", "Sigmoid", 1.702 * X, lambda f: X * f),
)


def activation_of(x: ir.Value, editor: Editor) -> tuple[str, ir.Value] | None:
    """The activation and its result, provided that nothing else needs x or a value in between."""
    before = editor.facts[x]
    expansion = Expansion(x, x.graph, editor.facts, editor.order)
    for value, term in expansion:
        after = editor.facts[value]
        if before.dtype and after.dtype == before.dtype and after.sizes == before.sizes:
            name = _name(
                term.expression, rounding(ir.DataType.FLOAT16 if x.meta.get(WIDENED) else before.dtype)
            )
            if name is not None:
                return (name, value) if _is_closed(expansion, value) else None
    return None


def _name(expression: Expression, tolerance: float) -> str | None:
    for applied in (key for key in atoms(expression) if isinstance(key, Applied)):
        for activation, function, argument, result in FORMULAS:
            same_function = applied.function == function and close(applied.argument, argument, tolerance)
            if same_function and close(expression, result(atom(applied)), tolerance):
                return activation
    return None


def _is_closed(expansion: Expansion, result: ir.Value) -> bool:
    needed = {result}
    for value in reversed(expansion.terms):
        if value is result:
            continue
        if (
            not value.is_graph_output()
            and value.uses()
            and all(n.outputs[0] in needed for n in value.consumers())
        ):
            needed.add(value)
    # The last to be looked at is x, and it is needed only if everything that it leads to is.
    return value in needed
