"""Linear layers: a product with constant weights, grown over its bias, activation and residual."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import onnx_ir as ir

from ...ops.formats import Balanced
from ...ops.packing import row_lengths
from ..analysis.fact import RESHAPES, op
from ..editor import Editor
from ..piece import Finding, Objection, Refused, grow
from .absorb import LAST_RULE, RULES
from .balance import Balance
from .layer import Linear
from .narrowing import Narrowing
from .parts import Joiner
from .products import READERS
from .tables import store_tables

_MOST_READERS = 16


def find_linears(
    editor: Editor, narrowing: Narrowing, is_wanted: Callable[[ir.Node], bool]
) -> Iterator[Finding]:
    """Each layer is replaced as it is found."""
    layers, joiner = list[Linear](), Joiner(editor)
    balances: dict[ir.Node, Balance] = {}
    for node in filter(is_wanted, editor.nodes()):
        try:
            linear = _grown(node, editor)
        except Refused as reason:
            yield Objection(node, "linear", str(reason))
            continue
        if linear is None:
            continue
        layout, why_wider = narrowing.choice(linear)
        if why_wider:
            yield Objection(node, "linear", why_wider)
        if linear.is_converted and layout is None:
            continue
        siblings = [
            it for it in _siblings(linear, editor, is_wanted) if narrowing.choice(it).layout == layout
        ]
        if layout and node not in balances:
            balances |= _balances(layout, linear, [it for it in siblings if it.anchor not in balances])
        linear = joiner.joined(
            linear, [it for it in siblings if balances.get(it.anchor) is balances.get(node)]
        )
        if layout:
            layers.append(replace(linear, precision=layout.precision, layout=layout, balance=balances[node]))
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


def _balances(layout: Balanced, linear: Linear, siblings: Sequence[Linear]) -> dict[ir.Node, Balance]:
    """One for this layer and for those that can share its rounding of X."""
    balance, members = Balance(layout, [row_lengths(linear.weights.matrix())]), [linear.anchor]
    for other in siblings:
        if balance.admits(lengths := row_lengths(other.weights.matrix())):
            balance.lengths.append(lengths)
            members.append(other.anchor)
    return dict.fromkeys(members, balance)
