"""A model with something to convert, in the forms that a file can take."""

import numpy as np
import onnx
from harness import open_session, run_session

WIDTH = 40
FEEDS = {"x": np.random.default_rng(1).standard_normal((3, WIDTH), np.float32)}


def block(seed=0, opset=17, width=WIDTH):
    """A linear layer, a norm and another linear layer."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": {opset}], producer_name: "tests", metadata_props: ["key": "value"]>
        block (float[N, {width}] x) => (float[N, {width}] y) {{
            [first] product = MatMul(x, w1)
            biased = Add(product, b)
            [norm] hidden = LayerNormalization(biased, scale, b)
            [second] y = MatMul(hidden, w2)
        }}
    """)
    random = np.random.default_rng(seed)
    for name, shape in {"w1": (width, width), "w2": (width, width), "b": width, "scale": width}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal(shape, "f"), name))
    return model


def write(path, model=None, data=None):
    """`data` names the external data file, if there is to be one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model or block(), path, save_as_external_data=data is not None, location=data)
    return path


def result(model, register=None, feeds=FEEDS):
    return run_session(open_session(model, register, optimize=False), feeds)[0]


def assert_computes(actual, original):
    expected = result(original)
    assert np.linalg.norm(actual - expected) <= 1e-5 * np.linalg.norm(expected)


def op_types(path):
    return [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}
