"""Checks a node's weights against the format that it names."""

from collections.abc import Sequence
from typing import NamedTuple

from ...jit import INT64, Pointer, Value, lift
from ...kernels.products.weights import Matrix, Packed
from ...ops.formats import KN, NK, PORTS, Format
from ..node import Node
from ..shapes import Dims


class Checked(NamedTuple):
    w: Packed
    depth: Value
    """K, which that of `w` may exceed by padding."""
    columns: Value
    scale: Pointer | None
    """The factors of the columns, which may also be null."""
    factors: Pointer | None
    """Those of the rows."""


def packed_weights(node: Node, layout: Format) -> Checked:
    _require_format(node, [layout])
    stated = node.numbers("weights_shape")
    depth, columns = stated.values[0], stated.values[1]
    valid = (stated.rank == 2) & (depth >= 0) & (columns >= 0)
    node.require(valid, "weights_shape is {}, expected [K, N] for packed weights", stated)
    shapes = layout.shapes(depth, columns)
    for port, shape in shapes.items():
        expected = Dims.of(*shape)
        node.require(
            node[port].given | layout.is_optional(port), f"{port} is missing, expected shape {{}}", expected
        )
        node.require_shape(node[port], expected)
    _require_absent(node, [port for port in PORTS if port not in shapes])
    scale, factors = (node[port].data if port in shapes else None for port in ("WScale", "XScale"))
    if layout.products == "floats":
        return Checked(Packed.of(node["W"].data, depth, columns), depth, columns, scale, factors)
    return Checked(Packed.of(node["W"].data, depth, columns, scale), depth, columns, None, factors)


def plain_weights(node: Node) -> Matrix:
    _require_format(node, [KN, NK])
    w, transposed = node["W"], node.number("weights_format") == NK.number
    node.require(w.dims.rank == 2, "W has shape {}, expected rank 2", w.dims)
    if any(attribute.name == "weights_shape" for attribute in node.operator.attributes):
        complaint = "weights_shape is {}, expected none with weights_format {}"
        node.require(
            ~node.has("weights_shape"),
            complaint,
            node.numbers("weights_shape"),
            node.number("weights_format"),
        )
        _require_absent(node, PORTS[1:])
    along_k = transposed.to(INT64)
    return Matrix(w.data, w.dims.values[along_k], w.dims.values[1 - along_k], transposed)


def _require_format(node: Node, layouts: Sequence[Format]) -> None:
    found, valid = node.number("weights_format"), lift(False)
    for layout in layouts:
        valid |= found == layout.number
    packed = dict.fromkeys(form.weights for form in node.signature.forms if form.weights)
    plain = [KN, NK] * any(form.weights is None for form in node.signature.forms)
    numbers = " or ".join(str(layout.number) for layout in (*plain, *packed))
    node.require(
        valid, f"weights_format is {{}}, expected {numbers} for a W of {node['W'].data.dtype.name}", found
    )


def _require_absent(node: Node, ports: Sequence[str]) -> None:
    for port in (each.name for each in node.operator.inputs if each.name in ports):
        complaint = f"{port} has shape {{}}, expected none with weights_format {{}}"
        node.require(~node[port].given, complaint, node[port].dims, node.number("weights_format"))
