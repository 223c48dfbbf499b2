"""Raises opsets 7 and 8 to 9, the oldest in which our operators can be defined.

Only three operators changed their meaning on the way. ONNX's own converter would also stop at experimental
ones that onnxruntime still runs, such as ImageScaler, and would change the shapes of a Scan's inputs.
"""

import numpy as np
import onnx_ir as ir

from ..ops.graphs import opset_of
from ..ops.names import Names
from ..ops.schema import OLDEST_OPSET
from ..support.errors import OnnxNormError
from .analysis.fact import attribute, op
from .editor import label

_OLDEST_UPGRADABLE = 7


def is_outdated(model: ir.Model) -> bool:
    return (opset_of(model) or OLDEST_OPSET) < OLDEST_OPSET


def upgrade(model: ir.Model) -> None:
    if not is_outdated(model):
        return
    if (opset := opset_of(model) or 0) < _OLDEST_UPGRADABLE:
        raise OnnxNormError(
            f"the model's opset is {opset}, expected at least {_OLDEST_UPGRADABLE}: export it again"
        )
    names = Names(model)
    for graph in model.graphs():
        for node in list(graph):
            if op(node) == "Scan" or (op(node) == "BatchNormalization" and not attribute(node, "spatial", 1)):
                raise OnnxNormError(
                    f"the {node.op_type} node {label(node)!r} has no equal in opset {OLDEST_OPSET}, "
                    f"to which a model of opset {opset} must be raised: export it again"
                )
            if op(node) == "BatchNormalization":
                node.attributes.pop("spatial", None)
            elif op(node) == "Upsample":
                scales = ir.tensor(np.array(node.attributes.pop("scales").value, np.float32))
                constant = ir.node("Constant", [], {"value": scales})
                constant.outputs[0].name = names.for_value(f"{label(node)}.scales")
                graph.insert_before(node, constant)
                node.resize_inputs(2)
                node.replace_input_with(1, constant.outputs[0])
    model.opset_imports.update(dict.fromkeys({"", "ai.onnx"} & model.opset_imports.keys(), OLDEST_OPSET))
