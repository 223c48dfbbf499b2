"""An excerpt in float64 NumPy: the judge where onnxruntime has no kernel for it, or rounds too much."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from .comparison import BOUNDS
from .excerpts import Excerpt, names
from .sessions import run_errors


class GroupNorm(OpRun):
    """onnxruntime's own operator, which it implements only for GPUs."""

    op_domain = "com.microsoft"

    def _run(
        self, x: np.ndarray, gamma: np.ndarray, beta: np.ndarray, **attributes: Any
    ) -> tuple[np.ndarray]:
        channels = -1 if attributes.get("channels_last", 1) else 1
        x = np.moveaxis(x, channels, -1)
        sets = x.reshape(len(x), -1, attributes["groups"], x.shape[-1] // attributes["groups"])
        centred = sets - sets.mean((1, 3), keepdims=True)
        deviation = np.sqrt(sets.var((1, 3), keepdims=True) + attributes.get("epsilon", 1e-5))
        y = (centred / deviation).reshape(x.shape) * gamma + beta
        return (np.moveaxis(y / (1 + np.exp(-y)) if attributes["activation"] else y, -1, channels),)


def evaluate_exactly(excerpt: Excerpt, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    feeds = {name: _widen(values[name]) for name in names(excerpt.inputs)}
    model = excerpt.to_model(feeds)
    for value in model.graph.initializers.values():
        assert value.const_value is not None
        value.const_value = ir.tensor(_widen(value.const_value.numpy()), name=value.name)
    for node in model.graph:
        if node.op_type == "Constant" and (tensor := ir.convenience.get_const_tensor(node.outputs[0])):
            node.attributes.clear()
            node.attributes.add(ir.AttrTensor("value", ir.tensor(_widen(tensor.numpy()))))
        elif node.op_type == "Cast" and ir.DataType(node.attributes["to"].as_int()).is_floating_point():
            node.attributes.add(ir.AttrInt64("to", ir.DataType.DOUBLE))
    with run_errors(), np.errstate(all="ignore"):
        outputs = ReferenceEvaluator(ir.to_proto(model), new_ops=[GroupNorm]).run(None, feeds)
    return dict(zip(names(excerpt.outputs), map(np.asarray, outputs), strict=True))


def _widen(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float64) if array.dtype.name in BOUNDS else array
