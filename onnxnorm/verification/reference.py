"""An excerpt in float64 NumPy: the judge where onnxruntime has no kernel for it, or rounds too much."""

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from ..ops.graphs import downstream
from ..trials.comparison import Results, is_float
from ..trials.sessions import run_errors
from .exact_operators import EXACT_OPERATORS
from .excerpts import Excerpt, names


def evaluate_exactly(excerpt: Excerpt, values: Results) -> dict[str, np.ndarray]:
    """Only adding a constant still rounds: that is the same on every machine, so a model may rely on it."""
    given = excerpt.feeds(values)
    feeds = {name: _widen(array) for name, array in given.items()}
    model, rounds = excerpt.to_model(feeds), all(array.dtype != np.float64 for array in given.values())
    varying = downstream(model.graph, model.graph.inputs)
    for value in model.graph.initializers.values():
        assert value.const_value is not None
        value.const_value = ir.tensor(_widen(value.const_value.numpy()), name=value.name)
    for node in model.graph:
        if node.op_type == "Constant" and (tensor := ir.convenience.get_const_tensor(node.outputs[0])):
            node.attributes.clear()
            node.attributes.add(ir.AttrTensor("value", ir.tensor(_widen(tensor.numpy()))))
        elif node.op_type == "Cast" and ir.DataType(node.attributes["to"].as_int()).is_floating_point():
            node.attributes.add(ir.AttrInt64("to", ir.DataType.DOUBLE))
        elif node.op_type in ("Add", "Sub") and rounds and not varying.issuperset(node.inputs):
            node.op_type = f"Rounded{node.op_type}"
    with run_errors(), np.errstate(all="ignore"):
        outputs = ReferenceEvaluator(ir.to_proto(model), new_ops=EXACT_OPERATORS).run(None, feeds)
    return dict(zip(names(excerpt.outputs), map(np.asarray, outputs), strict=True))


def _widen(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float64) if is_float(array) else array
