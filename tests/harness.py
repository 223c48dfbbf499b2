"""Builds models of one node and runs them, on our kernel or on the function body.

    y, mean = run_kernel("LayerNorm", x, scale, outputs=["Y", "Mean"], axis=[1])
    (y,) = run_body("XWPlusB", x, w, None, residual, opset=11)

Inputs come in the operator's order with None for an absent one, and the results in the order of `outputs`.
"""

import ctypes

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

import onnxnorm
from onnxnorm.ops.bodies import define
from onnxnorm.ops.schema import DOMAIN, DOMAIN_VERSION, OPERATORS, Role, arithmetic_dtype
from onnxnorm.runtime.signatures import Signature

DECLARED_SHAPES = {
    "static": lambda name, shape: shape,
    "symbolic": lambda name, shape: [f"{name}_{axis}" for axis in range(len(shape))],
    "unranked": lambda name, shape: None if name in ("X", "dY", "Residual") else shape,
}


def signature_of(name, inputs):
    dtype = "float32" if name == "Embedding" else inputs[0].dtype.name
    element = inputs[1].dtype.name if OPERATORS[name].inputs[1].name == "W" else dtype
    return Signature(OPERATORS[name], dtype, None if element == dtype else element)


def output_ports(name, attributes):
    count = len(attributes.get("split") or [0]) if name == "XWPlusB" else None
    return [port.name for port in OPERATORS[name].outputs[:count]]


def register_plugin(options):
    onnxnorm.register(options)


def build(op_type, *inputs, outputs=None, bodies=True, opset=21, shapes="static", constants=(), **attributes):
    """The model and its feeds. `constants` names the inputs to store as initializers.

    Nothing is checked unless there are `bodies`, so that a kernel can be given a faulty node.
    """
    operator = OPERATORS[op_type]
    arrays = {port.name: array for port, array in zip(operator.inputs, inputs, strict=False)}
    operands = [
        None if array is None else _operand(name, np.asarray(array), shapes, name in constants)
        for name, array in arrays.items()
    ]
    dtype = np.dtype(np.float32) if operator.dtypes == ("float32",) else np.asarray(inputs[0]).dtype
    wanted = output_ports(op_type, attributes) if outputs is None else outputs
    results = {port.name: _result(port, dtype, port.name in wanted) for port in operator.outputs}
    last = max(index for index, name in enumerate(results) if name in wanted)
    given = [_attribute(name, value) for name, value in attributes.items() if value is not None]
    node = ir.Node(DOMAIN, op_type, operands, given, outputs=list(results.values())[: last + 1], name="node")
    graph = ir.Graph(
        [value for value in operands if value and value.name not in constants],
        [results[name] for name in wanted],
        nodes=[node],
        initializers=[value for value in operands if value and value.name in constants],
        opset_imports={"": opset, DOMAIN: DOMAIN_VERSION},
        name=op_type,
    )
    model = ir.Model(graph, ir_version=10)
    if bodies:
        define(model)
    return ir.to_proto(model), {value.name: np.asarray(arrays[value.name]) for value in graph.inputs}


def open_session(model, register=None, threads=1, optimize=True):
    """Opens a ModelProto or a path. `register(options)` adds the operators; None is stock onnxruntime."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if register:
        register(options)
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def open_kernels(model, **options):
    """Opens a ModelProto or a path without our function bodies, so that only the kernels can answer."""
    stripped = onnx.ModelProto()
    stripped.CopyFrom(model if isinstance(model, onnx.ModelProto) else onnx.load(model))
    others = [function for function in stripped.functions if function.domain != DOMAIN]
    del stripped.functions[:]
    stripped.functions.extend(others)
    return open_session(stripped, register_plugin, **options)


def run_session(session, feeds):
    """`session.run` for every dtype: bfloat16 passes only through OrtValue."""
    arrays = {name: np.require(array, requirements="C") for name, array in feeds.items()}
    values = {
        name: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, ir.DataType.from_numpy(array.dtype))
        for name, array in arrays.items()
    }
    return tuple(_to_numpy(value) for value in session.run_with_ort_values(None, values))


def run_kernel(op_type, *inputs, register=register_plugin, threads=1, **options):
    """Runs a node that has no body, so that only a registered kernel can have computed the result."""
    model, feeds = build(op_type, *inputs, bodies=False, **options)
    return run_session(open_session(model, register, threads), feeds)


def run_body(op_type, *inputs, threads=1, optimize=True, **options):
    """Runs a node on stock onnxruntime."""
    model, feeds = build(op_type, *inputs, **options)
    return run_session(open_session(model, None, threads, optimize), feeds)


def _operand(name, array, shapes, constant):
    dtype = ir.DataType.from_numpy(array.dtype)
    if constant:
        return ir.val(name, dtype, array.shape, const_value=ir.tensor(array, name=name))
    return ir.val(name, dtype, DECLARED_SHAPES[shapes](name, array.shape))


def _result(port, dtype, wanted):
    if not wanted:
        return ir.Value(name="")
    dtype = np.dtype(np.int32) if port.role == Role.WORDS else dtype
    dtype = np.dtype(arithmetic_dtype(dtype.name)) if port.role == Role.STATISTIC else dtype
    return ir.val(f"{port.name}_out", ir.DataType.from_numpy(dtype))


def _attribute(name, value):
    if isinstance(value, list | tuple) and all(isinstance(each, int) for each in value):
        return ir.AttrInt64s(name, value)
    return ir.convenience.convert_attribute(name, value)


def _to_numpy(value):
    array = np.empty(value.shape(), ir.DataType(value.element_type()).numpy())
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array
