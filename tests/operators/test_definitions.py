"""How the function bodies get into a model, by `define` and by `add_node`."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import reference
from harness import build, open_session, register_plugin, run_session
from operator_cases import assert_close, cases

from onnxnorm import OnnxNormError, add_node
from onnxnorm.ops import packing
from onnxnorm.ops.bodies import define, inline
from onnxnorm.ops.schema import DOMAIN, OPERATORS

X = np.random.default_rng(0).standard_normal((3, 4), np.float32)
HEADER = '<ir_version: 8, opset_import: ["": 17]>'
NESTED = """
    <ir_version: 8, opset_import: ["": 17, "local": 1]>
    nested (float[N, 4] x, bool flag) => (float[N, 4] y) <float[N, 4] a, float[N, 4] b, float[N, 4] c> {
        a = ai.onnx.contrib.LayerNorm(x)
        b = ai.onnx.contrib.LayerNorm(a)
        c = local.Block(b)
        y = If(flag) <
            then_branch = yes () => (float[N, 4] t) { t = ai.onnx.contrib.LayerNorm<center = 0>(c) },
            else_branch = no () => (float[N, 4] e) { e = Identity(c) }
        >
    }
    <domain: "local", opset_import: ["": 17]>
    Block (input) => (output) {
        output = ai.onnx.contrib.LayerNorm<activation = "relu">(input)
    }
"""


def nested_model():
    model = ir.from_proto(onnx.parser.parse_model(NESTED))
    define(model)
    return model


def overloads(model):
    return [function.overload for function in model.functions.values() if function.domain == DOMAIN]


def optimised_op_types(model, tmp_path):
    def save_optimised(options):
        options.optimized_model_filepath = str(tmp_path / "optimised.onnx")

    open_session(model, save_optimised)
    return [node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node]


@pytest.mark.parametrize("register", [None, register_plugin])
@pytest.mark.parametrize("inlined", [False, True])
def test_nodes_in_subgraphs_and_functions_get_bodies(register, inlined):
    model = nested_model()
    if inlined:
        assert inline(model) == 4
        assert DOMAIN not in model.opset_imports and not model.functions
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    (y,) = run_session(open_session(ir.to_proto(model), register), {"x": X, "flag": np.array(True)})
    expected = X
    for attributes in ({}, {}, {"activation": "relu"}, {"center": 0}):
        expected = reference.layer_norm(expected, **attributes)[0]
    assert_close(y, expected)


def test_like_nodes_share_an_overload_and_the_guard_comes_last():
    model = nested_model()
    assert model.graph[0].overload == model.graph[1].overload
    assert len(overloads(model)) == 4 and overloads(model)[-1] == "guard"


def test_the_guard_cannot_run():
    model, _ = build("LayerNorm", X)
    model.graph.node[0].overload = "guard"
    with pytest.raises(Exception, match="NeedsOnnxRuntime_1_27"):
        open_session(model)


def test_defining_again_changes_nothing():
    first = ir.to_proto(nested_model())
    model = ir.from_proto(first)
    define(model)
    assert ir.to_proto(model) == first == ir.to_proto(nested_model())


def test_a_body_that_no_node_calls_is_dropped():
    model = nested_model()
    del model.graph[-1].attributes["then_branch"].value[0].attributes["center"]
    define(model)
    assert len(overloads(model)) == 3


def test_a_model_without_our_nodes_is_untouched():
    proto = onnx.parser.parse_model(f"{HEADER} g (float[2] x) => (float[2] y) {{ [relu] y = Relu(x) }}")
    model = ir.from_proto(proto)
    before = ir.to_proto(model)
    define(model)
    assert ir.to_proto(model) == before


def test_weights_of_ir_version_3_stay_constants():
    proto, _ = build("XWPlusB", X, X.T, bodies=False, constants=["W"], opset=9)
    proto.ir_version = 3
    proto.graph.input.append(onnx.helper.make_tensor_value_info("W", onnx.TensorProto.FLOAT, [4, 3]))
    model = ir.from_proto(proto)
    define(model)
    assert model.ir_version == 10 and [value.name for value in model.graph.inputs] == ["X"]


@pytest.mark.parametrize("op_type", reference.BY_OPERATOR)
@pytest.mark.parametrize("opset", [9, 13, 18, onnx.defs.onnx_opset_version()])
def test_bodies_pass_the_checker(op_type, opset):
    for case in cases(op_type, 6, ["float32", "float64", "float16"]):
        model, _ = case.run(build, opset=max(opset, case.oldest_opset), shapes="symbolic")
        expected = reference.BY_OPERATOR[op_type](*case.inputs, **case.attributes)
        ranks = {
            f"{port.name}_out": a.ndim for port, a in zip(OPERATORS[op_type].outputs, expected, strict=False)
        }
        for output in model.graph.output:
            output.type.tensor_type.shape.dim.extend([onnx.TensorShapeProto.Dimension()] * ranks[output.name])
        onnx.checker.check_model(model, full_check=True)


@pytest.mark.parametrize("opset", [11, 17, 21])
def test_onnxruntime_runs_a_plain_norm_as_one_operator(opset, tmp_path):
    options = {"outputs": ["Y"], "opset": opset, "shapes": "symbolic", "constants": ["Scale", "Bias"]}
    model, _ = build("LayerNorm", X, X[0], X[1], **options)
    assert optimised_op_types(model, tmp_path) == ["LayerNormalization"]
    model, _ = build("LayerNorm", X, X[0], center=0, **options)
    assert optimised_op_types(model, tmp_path) == ["SimplifiedLayerNormalization"]


@pytest.mark.parametrize("opset", [9, 17])
@pytest.mark.parametrize("layout", [2, 3])
def test_onnxruntime_unpacks_constant_weights_at_load(layout, opset, tmp_path):
    w, w_scale = packing.quantize(X.T) if layout == 3 else (packing.pack(X.T), None)
    attributes = {"weights_format": layout, "weights_shape": [4, 3]}
    model, _ = build(
        "XWPlusB", X, w, None, None, w_scale, opset=opset, constants=["W", "WScale"], **attributes
    )
    assert optimised_op_types(model, tmp_path) == ["MatMul"]


def test_add_node_joins_what_the_graph_already_mentions():
    model = onnx.parser.parse_model(f"{HEADER} g (float[N, 4] x) => (float[N, 4] y) {{ y = Neg(b) }}")
    add_node(model, "LayerNorm", ["x"], ["a"], group=2, epsilon=0)
    add_node(model, "LayerNorm", ["a", None, None, "x"], ["b"], axis=(0, -1), name="second")
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node] == ["LayerNorm", "LayerNorm", "Neg"]
    a = reference.layer_norm(X, group=2, epsilon=0)[0]
    for register in (None, register_plugin):
        (y,) = run_session(open_session(model, register), {"x": X})
        assert_close(y, -reference.layer_norm(a, None, None, X, axis=(0, -1))[0])


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "attributes", "message"),
    [
        ("BatchNorm", ["x"], ["y"], {}, "'BatchNorm', expected one of LayerNorm"),
        ("LayerNorm", ["x"], ["y"], {"eps": 0.1}, "no attribute 'eps'"),
        ("LayerNorm", ["x"], ["y"], {"epsilon": "tiny"}, "epsilon"),
        ("LayerNorm", ["x"], ["y"], {"axis": [0.5]}, "axis"),
        ("LayerNorm", ["x"], ["y"], {"axis": 2}, "out of range"),
        ("LayerNorm", ["z"], ["y"], {}, "no value named 'z'"),
        ("LayerNorm", ["x"], ["x"], {}, "already has a value named 'x'"),
        ("LayerNorm", ["x"], [], {}, "the output Y is absent"),
        ("LayerNorm", ["x"] * 6, ["y"], {}, "6 inputs, expected at most 5"),
        ("LayerNorm", ["x", "wide"], ["y"], {}, "float32 and float64"),
        ("XWPlusB", ["x"], ["y"], {}, "the input W is absent"),
    ],
)
def test_add_node_refuses_and_leaves_the_model(op_type, inputs, outputs, attributes, message):
    model = onnx.parser.parse_model(f"{HEADER} g (float[N, 4] x, double[4] wide) => (float[N, 4] y) {{}}")
    before = model.SerializeToString()
    with pytest.raises(OnnxNormError, match=message):
        add_node(model, op_type, inputs, outputs, **attributes)
    assert model.SerializeToString() == before
