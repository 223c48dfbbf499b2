"""Linear layers: a product with constant weights, grown over its bias, activation and residual."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import onnx_ir as ir

from ...ops.formats import INT15
from ...ops.packing import row_lengths
from ..analysis.fact import RESHAPES, op
from ..editor import Editor
from ..piece import Finding, Objection, Refused, grow
from .absorb import LAST_RULE, RULES
from .balance import Balance
from .layer import Linear
from .parts import Joiner
from .products import READERS
from .tables import store_tables

_MOST_READERS = 16


def find_linears(editor: Editor, *, fast: bool, is_wanted: Callable[[ir.Node], bool]) -> Iterator[Finding]:
    """Each layer is replaced as it is found."""
    layers, joiner = list[Linear](), Joiner(editor)
    balances: dict[ir.Node, Balance] = {}
    for node in filter(is_wanted, editor.nodes()):
        try:
            linear = _grown(node, editor)
        except Refused as reason:
            yield Objection(node, "linear", str(reason))
            continue
        if linear is None or (linear.is_converted and not fast):
            continue
        siblings = list(_siblings(linear, editor, is_wanted))
        if fast and node not in balances and (objection := linear.weights.objection_to_int16()):
            yield Objection(node, "linear", f"it stays in full precision: {objection}")
            siblings = []
        elif fast:
            balances |= (
                {}
                if node in balances
                else _balances(linear, [it for it in siblings if it.anchor not in balances])
            )
            siblings = [each for each in siblings if balances.get(each.anchor) is balances[node]]
        linear = joiner.joined(linear, siblings)
        if node in balances:
            layers.append(replace(linear, precision="fast", layout=INT15, balance=balances[node]))
        elif linear.is_converted:
            continue
        else:
            layers.append(replace(linear, layout=linear.weights.exact_format(editor.opset)))
        yield layers[-1]
    if layers:
        store_tables(editor, layers)


def _grown(node: ir.Node, editor: Editor) -> Linear | None:
    linear = READERS[op(node)](node, editor) if op(node) in READERS else None
    if linear is None or linear.is_converted:
        return linear
    linear = grow(linear, editor, RULES)
    return LAST_RULE(linear, editor) or linear


def _siblings(linear: Linear, editor: Editor, is_wanted: Callable[[ir.Node], bool]) -> Iterator[Linear]:
    """The other layers on its input, in the graph's order."""
    direct = [node for node in linear.x.consumers() if node in editor.order][:_MOST_READERS]
    behind = [reader for node in direct if op(node) in RESHAPES for reader in node.outputs[0].consumers()]
    readers = {node for node in (*direct, *behind[:_MOST_READERS]) if node in editor.order} - {linear.anchor}
    for node in () if linear.transposes_x else sorted(readers, key=editor.order.__getitem__):
        with suppress(Refused):
            other = node.graph is linear.anchor.graph and is_wanted(node) and _grown(node, editor)
            if other and other.x is linear.x and not other.transposes_x:
                yield other


def _balances(linear: Linear, siblings: Sequence[Linear]) -> dict[ir.Node, Balance]:
    """One for this layer and for those that can share its rounding of X."""
    balance, members = Balance([row_lengths(linear.weights.matrix())]), [linear.anchor]
    for other in (each for each in siblings if not each.weights.objection_to_int16()):
        if balance.admits(lengths := row_lengths(other.weights.matrix())):
            balance.lengths.append(lengths)
            members.append(other.anchor)
    return dict.fromkeys(members, balance)
