"""Linear layers: a product with constant weights, grown over its bias, activation and residual."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace

import onnx_ir as ir

from ...ops.formats import INT15
from ...ops.packing import row_lengths
from ..analysis.fact import RESHAPES, op
from ..editor import Editor, label
from ..piece import Finding, Refused, grow
from ..report import Refusal
from .absorb import LAST_RULE, RULES
from .balance import Balance
from .layer import Linear
from .products import READERS
from .tables import store_tables

_MOST_READERS = 16


def find_linears(editor: Editor, *, fast: bool, is_wanted: Callable[[ir.Node], bool]) -> Iterator[Finding]:
    """Each layer is replaced as it is found."""
    layers: list[Linear] = []
    balances: dict[ir.Node, Balance] = {}
    for node in filter(is_wanted, editor.nodes()):
        try:
            linear = _grown(node, editor)
        except Refused as reason:
            yield Refusal(label(node), "linear", str(reason))
            continue
        if linear is None or (linear.is_converted and not fast):
            continue
        if fast and (objection := linear.weights.objection_to_int16()):
            yield Refusal(label(node), "linear", f"it stays in full precision: {objection}")
        elif fast:
            balances |= {} if node in balances else _balances(linear, editor, is_wanted, balances)
            linear = replace(linear, precision="fast", layout=INT15, balance=balances[node])
        if linear.precision == "fast" or not linear.is_converted:
            layers.append(
                linear
                if linear.balance
                else replace(linear, layout=linear.weights.exact_format(editor.opset))
            )
            yield layers[-1]
    if layers:
        store_tables(editor, layers)


def _grown(node: ir.Node, editor: Editor) -> Linear | None:
    linear = READERS[op(node)](node, editor) if op(node) in READERS else None
    if linear is None or linear.is_converted:
        return linear
    linear = grow(linear, editor, RULES)
    return LAST_RULE(linear, editor) or linear


def _balances(
    linear: Linear, editor: Editor, is_wanted: Callable[[ir.Node], bool], settled: Collection[ir.Node]
) -> dict[ir.Node, Balance]:
    """One for this layer and for those that can share its rounding of X."""
    balance, members = Balance([row_lengths(linear.weights.matrix())]), [linear.anchor]
    for node in () if linear.transposes_x else _readers(linear.x, editor):
        if (
            node is linear.anchor
            or node in settled
            or node.graph is not linear.anchor.graph
            or not is_wanted(node)
        ):
            continue
        with suppress(Refused):
            other = _grown(node, editor)
            if (
                not other
                or other.x is not linear.x
                or other.transposes_x
                or other.weights.objection_to_int16()
            ):
                continue
            if balance.admits(lengths := row_lengths(other.weights.matrix())):
                balance.lengths.append(lengths)
                members.append(node)
    return dict.fromkeys(members, balance)


def _readers(x: ir.Value, editor: Editor) -> list[ir.Node]:
    """Those of `x` and of its reshaped forms, in the graph's order."""
    direct = [node for node in x.consumers() if node in editor.order]
    behind = [reader for node in direct if op(node) in RESHAPES for reader in node.outputs[0].consumers()]
    return sorted(
        {node for node in (*direct, *behind) if node in editor.order}, key=editor.order.__getitem__
    )[:_MOST_READERS]
