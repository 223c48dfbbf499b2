"""What "Verified" promises about a real conversion, and which sound conversions must not be refused."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from onnxnorm import convert, verify
from onnxnorm.converter import piece
from onnxnorm.converter.linear import absorb
from onnxnorm.verification import MismatchError

FAMILIES = Path(__file__).parents[1] / "families"


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


@pytest.fixture
def paths(tmp_path):
    return tmp_path / "a.onnx", tmp_path / "b.onnx"


@pytest.fixture
def write(paths):
    def write(text, **constants):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}')
        for name, value in constants.items():
            array = np.asarray(value, np.float32 if isinstance(value, float) else None)
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        onnx.save(model, paths[0])
        return paths

    return write


def tampered(path, change):
    model = onnx.load(path)
    change(model)
    onnx.save(model, path)


def negate(tensor):
    tensor.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(tensor), tensor.name))


def negate_weights(model):
    negate(max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data)))


@pytest.mark.parametrize(
    ("before", "after", "verified"),
    [
        ("c = Sub(x, far)", "a = Abs(h)  y = Sigmoid(a)", False),
        ("c = Mul(x, far)", "a = Abs(h)  b = Mul(a, far)  y = Softmax(b)", False),
        ("b = Sub(x, far)  c = Relu(b)", "y = Add(h, x)", True),
        ("c = Identity(x)", "a = Greater(x, zero)  y = Where(a, huge, h)", True),
    ],
)
def test_a_fault_that_the_outputs_cannot_show(write, before, after, verified):
    text = f"(float[B,64] x) => (float[B,64] y) {{ {before}  h = MatMul(c, w)  {after} }}"
    a, b = write(text, w=np.abs(normal(64, 64)), far=1e3, zero=0.0, huge=1e9)
    outcome = convert(a, b).verification
    assert outcome.verified == verified and ("saturated" in str(outcome)) != verified
    tampered(b, negate_weights)
    with pytest.raises(MismatchError):
        verify(a, b)


def test_a_layer_that_no_input_moves_is_named(write):
    text = "(float[B,64] x) => (float[B,64] y) { h = MatMul(x, w)  y = Sum(h, x) }"
    outcome = convert(*write(text, w=np.zeros((64, 64), "f"))).verification
    assert not outcome.verified and outcome.unchecked == ("h",)


def test_nan_is_never_rounding(write, monkeypatch):
    monkeypatch.setattr("onnxnorm.converter.pipeline.has_float16", lambda model: False)
    text = "(float16[B,64] x) => (float16[B,64] y) { h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, u) }"
    with pytest.raises(MismatchError, match="NaN or infinity where the original is finite"):
        convert(*write(text, w=(normal(64, 64) * 8000).astype("e"), u=(normal(64, 64) / 1e3).astype("e")))


def test_a_fold_that_drops_a_deliberate_rounding_is_caught(write, monkeypatch):
    for module in (piece, absorb):
        monkeypatch.setattr(module, "cancels", lambda *_: False)
    text = "(float[B,16] x) => (float[B,16] y) { h = MatMul(x, w)  s = Add(h, magic)  y = Sub(s, magic) }"
    with pytest.raises(MismatchError, match="differs from what it replaced"):
        convert(*write(text, w=normal(16, 16), magic=1.5 * 2**23))


LABELLER = """(float[B,64] x) => (int64[B,1] y) {
    h = MatMul(x, w)  b = Mul(h, gain)  s = Sin(b)  y = ArgMax<axis=1>(s)
}"""


def test_the_bound_holds_through_an_argmax(write):
    assert convert(*write(LABELLER, w=normal(64, 64), gain=0.01), "fast").verification.verified
    with pytest.raises(MismatchError, match=r"'s' has a relative error.*full precision"):
        convert(*write(LABELLER, w=normal(64, 64), gain=10.0), "fast")


def test_a_few_near_ties_are_reported(write):
    outcome = convert(*write(LABELLER, w=normal(64, 64), gain=0.01), "fast", dims={"B": 50_000}).verification
    assert not outcome.verified and "near ties" in outcome.reason


def test_labels_are_not_judged_by_what_their_scores_share(write):
    text = "(float[B,64] x) => (int64[B,1] y) { a = Abs(x)  h = MatMul(a, w)  y = ArgMax<axis=1>(h) }"
    with pytest.raises(MismatchError, match="labels differ"):
        convert(
            *write(text, w=normal(64, 1) ** 2 + normal(64, 64) * np.float32(1e-5)), "fast", dims={"B": 200}
        )


@pytest.mark.parametrize("norm", ["LayerNormalization(a, g)", "InstanceNormalization(a, c, c)"])
def test_stock_may_be_the_less_accurate_side(write, norm):
    text = f"(float[B,3,64] x) => (float[B,3,64] y) {{ s = Add(x, far)  a = Abs(s)  y = {norm} }}"
    outcome = convert(*write(text, far=3e4, g=normal(64), c=normal(3))).verification
    assert outcome.scope == "pieces" and "no closer to a float64 result" in outcome.reason


def test_a_sum_that_cancels_on_both_sides(write):
    w = normal(600, 8)
    text = "(float[B,600] x) => (float[B,8] y) { s = Add(x, far)  y = MatMul(s, w) }"
    assert convert(*write(text, far=1e4, w=w - w.mean(0))).verification.scope == "pieces"


@pytest.mark.parametrize("precision", ["full", "fast"])
def test_a_logit_that_happens_to_be_near_zero(write, precision):
    text = """(float[1,128] x) => (float[1,1] y) {
        h = MatMul(x, w)  r = Relu(h)  z = MatMul(r, u)  y = Add(z, b)
    }"""
    x, w, u = normal(1, 128), normal(128, 128) / 11, normal(128, 1) / 11
    paths = write(text, w=w, u=u, b=1e-4 - (np.maximum(x @ w, 0) @ u).item())
    assert convert(*paths, precision, inputs={"x": x}).verification.verified


def test_a_quantised_model_is_said_to_amplify_rounding(paths):
    outcome = convert(FAMILIES / "bert-ort-int8.onnx", paths[1]).verification
    assert not outcome.verified and "amplifies rounding" in str(outcome) and "Verified" not in str(outcome)


def ignore_the_mask(model):
    for node in model.graph.node:
        if node.op_type == "Attention":
            del node.input[3:]


def swap_the_caches(model):
    for node in model.graph.node:
        node.input[:] = [
            name.replace(".0.key", ".0.value") if "past" in name else name for name in node.input
        ]


def confuse_in(branch):
    def change(model):
        [graph] = [each.g for node in model.graph.node for each in node.attribute if each.name == branch]
        node = next(node for node in graph.node if node.op_type == "Attention")
        node.input[1], node.input[2] = node.input[2], node.input[1]

    return change


def break_a_body(model):
    body = next(each for each in model.functions if each.name == "XWPlusB")
    next(node for node in body.node if node.op_type == "MatMul").op_type = "Absent"


def change_a_body(model):
    for node in (node for each in model.functions for node in each.node if node.op_type == "MatMul"):
        node.op_type, node.domain = "FusedMatMul", "com.microsoft"
        node.attribute.append(onnx.helper.make_attribute("alpha", 2.0))
    for each in (model, *model.functions):
        each.opset_import.add(domain="com.microsoft", version=1)


@pytest.mark.parametrize(
    ("name", "covered", "faults"),
    [
        (
            "bert-optimum-sdpa",
            "padding",
            [
                (ignore_the_mask, "padding"),
                (break_a_body, "without the plugin"),
                (change_a_body, "without the plugin"),
            ],
        ),
        ("llama-optimum-sdpa", "a step on the cache", [(swap_the_caches, "a step on the cache")]),
        (
            "whisper-merged-optimum-eager",
            "a step on the cache",
            [(confuse_in(f"{way}_branch"), "differ") for way in ("then", "else")],
        ),
    ],
)
def test_each_use_of_a_model_is_covered(paths, name, covered, faults):
    source, converted = FAMILIES / f"{name}.onnx", paths[1]
    outcome = convert(source, converted).verification
    assert outcome.verified and covered in outcome.inputs
    sound = converted.read_bytes()
    for change, message in faults:
        converted.write_bytes(sound)
        tampered(converted, change)
        with pytest.raises(MismatchError, match=message):
            verify(source, converted)


@pytest.mark.parametrize("stored", [np.float16, ml_dtypes.bfloat16])
def test_exact_weights_keep_the_bound_of_float32(write, stored):
    text = "(int64[B] ids) => (float[B,64] y) { e = Gather(table, ids)  y = MatMul(e, w) }"
    table, w = (normal(*shape).astype(stored).astype("f") for shape in ((99, 64), (64, 64)))
    a, b = write(text, table=table, w=w)
    assert convert(a, b).verification.bound == 3e-5
    assert b.stat().st_size < 0.6 * a.stat().st_size
