"""Reads a Conv or a ConvTranspose."""

import math

import numpy as np
import onnx_ir as ir

from ...ops.formats import Format, Stored
from ...ops.layouts import filter_axes
from ..analysis.fact import attribute, holds, op
from ..analysis.sizes import is_static
from ..editor import Editor
from ..linear.weights import Weights
from ..piece import Refused, check_not_quantised
from .node import Convolution


class _Filters(Format):
    """Conv's own `[M, C, ...]`, or ConvTranspose's `[C, M, ...]`, as a row for each channel of each tap."""

    def unpack(self, stored: Stored, depth: int, columns: int) -> np.ndarray:
        order = filter_axes(stored["W"].ndim, self.name == "ConvTranspose")
        return stored["W"].transpose(np.argsort(order).tolist()).reshape(depth, columns)


def read(node: ir.Node, editor: Editor) -> Convolution:
    x, w, b = [*node.inputs, None, None][:3]
    if x is None or w is None or editor.facts[x].dtype != ir.DataType.FLOAT:
        raise Refused("only float32 is read")
    tensor, bias = (
        editor.facts[w := editor.unwidened(w)].tensor,
        editor.facts[b].constant if b else np.zeros(1),
    )
    if tensor is None or bias is None or not holds(ir.DataType.FLOAT, tensor.dtype):
        raise Refused("its weights or its bias are not plain constants")
    check_not_quantised(x, node.outputs[0], editor)
    filters, channels, *window = [*tensor.shape.numpy(), 0, 0][: max(len(tensor.shape), 2)]
    geometry, is_transposed = _geometry(node, tuple(window), editor), op(node) == "ConvTranspose"
    filters, channels = (channels, filters) if is_transposed else (filters, channels)
    if not channels * filters * math.prod(window):
        raise Refused("its weights are empty")
    if b and bias.size != filters:
        raise Refused("its bias does not fit its weights")
    weights = Weights(
        w.name or "",
        {"W": tensor},
        ir.DataType.FLOAT,
        _Filters(0, op(node)),
        (channels * math.prod(window), filters),
    )
    bias = np.resize(bias, filters).astype(np.float64)
    shape = editor.facts[node.outputs[0]].shape
    return Convolution(
        anchor=node,
        x=x,
        output=node.outputs[0],
        weights=weights,
        geometry=geometry,
        sizes=shape and shape[2:],
        bias=bias,
    )


def _geometry(node: ir.Node, window: tuple[int, ...], editor: Editor) -> dict[str, tuple[int, ...]]:
    if len(window) not in (1, 2):
        raise Refused(f"it has {len(window)} dimensions")
    strides, dilations = (
        tuple(attribute(node, name) or [1] * len(window)) for name in ("strides", "dilations")
    )
    pads, mode = (
        tuple(attribute(node, "pads") or [0] * 2 * len(window)),
        attribute(node, "auto_pad", "NOTSET"),
    )
    if (
        not len(window) == len(strides) == len(dilations) == len(pads) / 2
        or min(pads) < 0
        or min(strides + dilations) < 1
    ):
        raise Refused("its attributes do not fit its weights")
    if mode != "NOTSET":
        sizes = (editor.facts[node.inputs[0]].shape or ())[2:]
        if op(node) == "ConvTranspose":
            raise Refused("it is transposed, with auto_pad")
        if mode != "VALID" and max(strides) > 1 and not (len(sizes) == len(window) and is_static(sizes)):
            raise Refused("with auto_pad and a stride, its pads depend on the size of its input")
        spare = [
            (sizes[axis] - 1) % step if step > 1 and mode != "VALID" else 0
            for axis, step in enumerate(strides)
        ]
        totals = [
            max((size - 1) * step - unread, 0) * (mode != "VALID")
            for size, step, unread in zip(window, dilations, spare, strict=True)
        ]
        starts = [(total + (mode == "SAME_LOWER")) // 2 for total in totals]
        pads = (*starts, *(total - start for total, start in zip(totals, starts, strict=True)))
    extras = {"output_padding": tuple(extra)} if (extra := attribute(node, "output_padding")) else {}
    return {"kernel_shape": window, "strides": strides, "pads": pads, "dilations": dilations} | extras
