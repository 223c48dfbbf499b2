"""What holds for a model as a whole: its interface, subgraphs and functions, the options and the report."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from converting import checked, convert, model, random_feed

from onnxnorm import OnnxNormError


def block(**options):
    text = """(float[B,6] x) => (float[B,6] y) {
        [norm] n = LayerNormalization(x, g)
        [dense] p = MatMul(n, w)  a = Add(p, b)  r = Relu(a)  y = Add(r, x)
    }"""
    return model(text, g=(6,), w=(6, 6), b=(6,), **options)


def test_the_report_names_each_piece_and_its_boundary():
    stages = []
    report = convert(block(), progress=stages.append).report
    assert json.loads(json.dumps(report.to_dict()))["counts"] == {"linear": 1, "layer_norm": 1}
    pieces = [(each.node, each.inputs, each.outputs, each.graph) for each in report.replacements]
    assert pieces == [("dense", ("n", "x"), ("y",), ()), ("norm", ("x",), ("n",), ())]
    assert stages


@pytest.mark.parametrize(
    ("options", "ops"),
    [
        ({"only": ["linear"]}, "LayerNormalization XWPlusB"),
        ({"only": ["norm"]}, "LayerNorm MatMul Add Relu Add"),
        ({"skip": ["layer_norm"]}, "LayerNormalization XWPlusB"),
        ({"skip": ["dense", "norm"]}, "LayerNormalization MatMul Add Relu Add"),
    ],
)
def test_only_and_skip(options, ops):
    assert checked(block(), **options).ops == ops


def test_a_skipped_norm_does_not_come_back_as_another_kind():
    text = """(float[B,6] x) => (float[B,6] y) {
        m = ReduceMean(x, last)  d = Sub(x, m)  q = Mul(d, d)  v = ReduceMean(q, last)  s = Sqrt(v)
        n = Div(d, s)  y = Mul(n, g)
    }"""
    assert not checked(model(text, last=[-1], g=(6,)), skip=["layer_norm"]).report.replacements


@pytest.mark.parametrize(
    ("proto", "options", "message"),
    [
        (block(), {"only": ["lniear"]}, "'lniear' is neither a node"),
        (block(), {"skip": ["nowhere"]}, "'nowhere' is neither a node"),
        (block(), {"precision": "half"}, "expected one of full, fast"),
        (block(opset=6), {}, "opset is 6, expected at least 7"),
    ],
    ids=["only", "skip", "precision", "opset"],
)
def test_bad_requests(proto, options, message):
    with pytest.raises(OnnxNormError, match=message):
        convert(proto, **options)


def test_metadata_survives_and_the_bytes_repeat():
    proto = block(ir_version=8)
    proto.doc_string, proto.graph.doc_string, proto.graph.output[0].doc_string = "model", "graph", "result"
    onnx.helper.set_model_props(proto, {"licence": "MIT"})
    converted = checked(proto).proto
    assert (converted.doc_string, converted.graph.doc_string) == ("model", "graph")
    assert (converted.metadata_props, converted.graph.output) == (proto.metadata_props, proto.graph.output)
    assert converted.opset_import[:3] == proto.opset_import[:3]
    assert converted.SerializeToString() == convert(proto).proto.SerializeToString()


@pytest.mark.parametrize(("ir_version", "inputs"), [(3, ["x"]), (4, ["x", "w", "b"])])
def test_listed_weights_are_constant_before_ir_version_4_and_overridable_since(ir_version, inputs):
    text = "(float[B,6] x, float[6,6] w, float[6] b) => (float[B,6] y) { p = MatMul(x, w)  y = Add(p, b) }"
    converted = checked(model(text, 9, ir_version, w=(6, 6), b=(6,)))
    assert [value.name for value in converted.proto.graph.input] == inputs
    assert converted.ops == ("XWPlusB" if ir_version == 3 else "MatMul Add")


def test_an_overridable_scale_of_ones_is_still_read():
    text = "(float[B,6] x, float[6] g) => (float[B,6] y) { y = LayerNormalization(x, g) }"
    proto = model(text, g=np.ones(6, "f"))
    feed = random_feed(proto)
    assert checked(proto, feed, feed | {"g": np.arange(6, dtype="f")}).ops == "LayerNorm"


def test_shapes_left_over_from_tracing_prove_nothing():
    text = """(float[A,6] x, float[B,6] z) => (float[?,6] y) <float[1,6] p, float[1,6] r> {
        p = MatMul(x, w)  r = Relu(z)  y = Add(p, r)
    }"""
    assert convert(model(text, w=(6, 6))).ops == "XWPlusB Relu Add"


def test_positions_cut_from_a_table_do_not_hide_a_residual():
    text = """(float[B,T,6] x) => (float[B,T,6] y) {
        t = Shape<start=1, end=2>(x)  c = Slice(table, zero, t, zero)  h = Add(x, c)
        p = MatMul(h, w)  y = Add(p, x)
    }"""
    assert checked(model(text, table=(9, 6), zero=[0], w=(6, 6))).ops == "Shape Slice Add XWPlusB"


def test_a_convolution_gives_back_a_rank_that_was_lost():
    text = """(float[1,1,4,5] x, int64[A] axes) => (float[1,4,5] y) {
        s = Squeeze(x, axes)  c = Conv(s, w)  y = InstanceNormalization(c, g, g)
    }"""
    proto = model(text, w=(4, 4, 1), g=(4,))
    assert checked(proto, random_feed(proto) | {"axes": np.array([0])}).ops == "Squeeze Conv LayerNorm"


@pytest.mark.parametrize(
    ("carry", "ops"), [("Identity(a)", "Loop Identity XWPlusB Identity"), ("Concat<axis=0>(a, a)", None)]
)
def test_a_loop_may_change_the_shape_of_what_it_carries(carry, ops):
    text = f"""(float[1,6] x) => (float[?,6] y) {{
        [loop] y = Loop(trips, "", x)
        <body = body (int64 i, bool c, float[?,6] h) => (bool k, float[?,6] o) {{
            k = Identity(c)  p = MatMul(h, w)  a = Add(p, x)  o = {carry}
        }}>
    }}"""
    converted = checked(model(text, trips=np.array(3), w=(6, 6)))
    assert converted.counts["Add"] == (ops is None)
    assert [each.graph for each in converted.report.replacements] == [("loop/body",)]


def test_inside_a_scan():
    text = """(float[B,6] h, float[T,B,6] x) => (float[B,6] y, float[T,B,6] z) {
        y, z = Scan(h, x) <num_scan_inputs=1,
        body = body (float[?,6] s, float[?,6] t) => (float[?,6] a, float[?,6] n) {
            p = MatMul(s, w)  a = Add(p, t)  n = LayerNormalization(a, g)
        }>
    }"""
    assert checked(model(text, w=(6, 6), g=(6,))).ops == "Scan XWPlusB LayerNorm"


def function(name, body, inputs="a"):
    return f'<domain: "local", opset_import: ["": 18, "local": 1]> {name} ({inputs}) => (b) {{ {body} }}'


def test_only_functions_that_hold_a_piece_are_inlined():
    text = f"""(float[B,6] x) => (float[B,6] y) {{ s = local.Other(x)  y = local.Outer(s, w) }}
        {function("Other", "t = Transpose(a)  p = MatMul(a, t)  b = MatMul(p, a)")}
        {function("Inner", "b = MatMul(a, k)", "a, k")}
        {function("Outer", "p = local.Inner(a, k)  b = Relu(p)", "a, k")}"""
    proto = model(text, w=(6, 6))
    converted = checked(proto)
    assert converted.ops == "Other XWPlusB"
    assert [each for each in converted.proto.functions if each.domain == "local"] == ir.to_proto(
        ir.from_proto(proto)
    ).functions[:1]


@pytest.mark.parametrize(
    ("levels", "body", "last", "message"),
    [
        (2, "b = local.F{0}(a)", "b = local.F0(a)", "calls itself"),
        (2000, "b = local.F{0}(a)", "b = Neg(a)", "nested 2001 deep"),
        (30, "c = local.F{0}(a)  b = local.F{0}(c)", "b = Neg(a)", "expand to more than"),
    ],
)
def test_recursion_and_absurd_nesting_are_refused(levels, body, last, message):
    functions = [function(f"F{level}", body.format(level + 1)) for level in range(levels)]
    functions.append(function(f"F{levels}", last))
    text = "(float[2] x) => (float[2] y) { y = local.F0(x) }" + " ".join(functions)
    with pytest.raises(OnnxNormError, match=message):
        convert(model(text))


def test_a_chain_far_longer_than_the_recursion_limit():
    chain = "  ".join(f"v{index + 1} = Mul(v{index}, one)" for index in range(1500))
    text = f"(float[B,6] v0) => (float[B,6] y) {{ {chain}  p = MatMul(v1500, w)  y = Add(p, v0) }}"
    assert convert(model(text, one=1.0, w=(6, 6))).counts == {"Mul": 1500, "XWPlusB": 1}


def test_foreign_and_faulty_nodes_are_left_alone():
    text = """(float[B,6] x) => (float[B,6] y, float[B,6] z, float[B,6] v) <float[B,6] c> {
        c = local.Custom(x)  y = LayerNormalization(c, g)
        z = MatMul(x, w)  v = LayerNormalization<axis=5>(x, g)
    }"""
    converted = convert(model(text, g=(6,), w=(5, 6)))
    assert converted.ops == "Custom LayerNorm MatMul LayerNormalization"
    assert len(converted.report.refusals) == 2
