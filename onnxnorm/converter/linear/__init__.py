"""Linear layers: a product with constant weights, grown over its bias, activation and residual."""

from collections.abc import Iterator
from dataclasses import replace

from ..analysis.fact import op
from ..editor import Editor, label
from ..piece import Finding, Refused, grow
from ..report import Refusal
from .absorb import LAST_RULE, RULES
from .products import READERS


def find_linears(editor: Editor, *, fast: bool) -> Iterator[Finding]:
    for node in editor.nodes():
        try:
            linear = READERS[op(node)](node, editor) if op(node) in READERS else None
        except Refused as reason:
            yield Refusal(label(node), "linear", str(reason))
            continue
        if linear is None or (linear.is_converted and not fast):
            continue
        if not linear.is_converted:
            linear = grow(linear, editor, RULES)
            linear = LAST_RULE(linear, editor) or linear
        if fast and (objection := linear.weights.objection_to_int16()):
            yield Refusal(label(node), "linear", f"it stays in full precision: {objection}")
        elif fast:
            linear = replace(linear, precision="fast")
        if linear.precision == "fast" or not linear.is_converted:
            yield linear
