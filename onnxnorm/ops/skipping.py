"""How a model records which rows its kernels may skip, and which padded positions it has set to 0."""

import onnx_ir as ir

from .graphs import by_port, drop_unused, our_operator, restate_revision
from .schema import KEYS, ROWS

_BLANKS = "onnxnorm.padding"
"""Marks a node that sets an output's padded positions to 0: a Mul by the flags, or a Where on them."""


def skips_rows(node: ir.Node) -> bool:
    return bool(our_operator(node)) and not by_port(node).keys().isdisjoint((ROWS.name, KEYS.name))


def give_flags(node: ir.Node, flags: dict[str, ir.Value]) -> None:
    """In place of any that it has."""
    operator, inputs = our_operator(node), by_port(node)
    assert operator is not None
    inputs = {port: value for port, value in inputs.items() if port not in (ROWS.name, KEYS.name)} | flags
    given = [inputs.get(port.name) for port in operator.inputs]
    node.resize_inputs(max(index for index, value in enumerate(given) if value) + 1)
    for index in range(len(node.inputs)):
        node.replace_input_with(index, given[index])
    restate_revision(node)


def compute_all_rows(model: ir.Model) -> None:
    """No output changes."""
    for node in list(filter(skips_rows, model.graph)):
        inputs = node.inputs
        give_flags(node, {})
        drop_unused(inputs)


def mark_as_blanking(node: ir.Node) -> None:
    node.metadata_props[_BLANKS] = "zeros"


def blanked_outputs(model: ir.Model) -> dict[ir.Value, tuple[ir.Value, ir.Value]]:
    """Each with what it was before, and with the flags of its real positions."""
    found = {}
    for output in model.graph.outputs:
        if (node := output.producer()) and _BLANKS in node.metadata_props and len(node.inputs) > 1:
            flags, whole = node.inputs[:2]
            if flags and whole:
                found[output] = whole, flags
    return found


def keep_padding(model: ir.Model) -> None:
    """Gives the outputs their padded positions back."""
    compute_all_rows(model)
    for output, (whole, _) in blanked_outputs(model).items():
        output.replace_all_uses_with(whole, replace_graph_outputs=True)
        whole.name, whole.type, whole.shape = output.name, output.type, output.shape
        drop_unused([output])
