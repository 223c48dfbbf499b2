"""Eight bits where they will do, sixteen where not, and files that were quantised before."""

import numpy as np
import onnx
import pytest
from converting import convert, model, random_feed
from encoders import EVERY_POSITION, batch, encoder
from harness import open_kernels, open_session
from onnxruntime.quantization import QuantType, quantize_dynamic

import onnxnorm
from onnxnorm.verification import MismatchError

RANDOM = np.random.default_rng(0)


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def precisions(report):
    return [each.precision for each in report.replacements if each.kind == "linear"]


def layer(depth, columns, opset=18):
    return model(
        f"(float[M, {depth}] x) => (float[M, {columns}] y) {{ y = MatMul(x, w) }}", opset, w=(depth, columns)
    )


@pytest.fixture
def paths(tmp_path):
    return [tmp_path / f"{name}.onnx" for name in "abc"]


@pytest.mark.parametrize(
    ("depth", "columns", "opset"), [(64, 64, 9), (250, 67, 11), (992, 80, 18), (1025, 64, 21)]
)
def test_the_rounded_weights_run_in_float32_without_the_plugin(paths, depth, columns, opset):
    source, converted, plain = paths
    onnx.save(proto := layer(depth, columns, opset), source)
    report = onnxnorm.convert(source, converted, "int8")
    assert (
        precisions(report) == ["int8"] and report.verification.verified and report.verification.bound == 5e-2
    )
    assert report.verification.cosine > 0.9999 and "top choice" in str(report.verification)
    onnxnorm.restore(converted, plain)
    feed = random_feed(proto, M=9)
    wanted, ours, body, restored = (
        session.run(None, feed)[0]
        for session in (
            open_session(source),
            open_kernels(converted),
            open_session(converted),
            open_session(plain),
        )
    )
    assert error(body, restored) < 1e-6 and error(body, wanted) < 0.011 and 1e-3 < error(ours, body) < 0.01


def test_outliers_cost_a_fraction_of_what_they_do_on_stock(paths):
    onnx.save(proto := layer(384, 128), paths[0])
    quantize_dynamic(paths[0], paths[1])
    x = RANDOM.standard_normal((20, 384), np.float32)
    x[:, [7, 300]] *= 40
    wanted, stock = (open_session(path).run(None, {"x": x})[0] for path in paths[:2])
    assert (
        error(open_kernels(convert(proto, precision="int8").proto).run(None, {"x": x})[0], wanted)
        < error(stock, wanted) / 3
    )


@pytest.mark.parametrize(
    ("proto", "precision", "reason"),
    [
        (layer(70, 64), "fast", "8 would not pay"),
        (layer(32, 64), "full", "16 bits would not pay"),
        (
            model(
                "(int64[M] ids) => (float[M, 1000] y) "
                "{ e = Gather(table, ids)  t = Transpose(table)  y = MatMul(e, t) }",
                table=(1000, 64),
            ),
            "fast",
            "scores a vocabulary",
        ),
    ],
)
def test_what_takes_more_bits(proto, precision, reason):
    converted = convert(proto, precision="int8")
    assert precisions(converted.report) == [precision] and reason in converted.reasons


def test_the_layer_that_costs_too_much_takes_16_bits(paths):
    """The middle one adds a large vector, which only the last takes off again."""
    text = """(float[M, 128] x) => (float[M, 128] y) {
        a = MatMul(x, u)  r = Tanh(a)  raised = Add(r, offset)  b = MatMul(raised, v)  c = Add(b, back)
        s = Tanh(c)  y = MatMul(s, w) }"""
    u, v, w = RANDOM.standard_normal((3, 128, 128), np.float32) / 11
    offset = 20 * RANDOM.standard_normal(128, np.float32)
    onnx.save(model(text, u=u, v=v, w=w, offset=offset, back=-offset @ v), paths[0])
    report = onnxnorm.convert(*paths[:2], "int8")
    assert precisions(report) == ["int8", "fast", "int8"] and report.verification.verified
    assert [(each.node, "cost the outputs too much" in each.reason) for each in report.refusals] == [
        ("b", True)
    ]
    onnxnorm.convert(*paths[:2], "int8", verify=False)
    with pytest.raises(MismatchError, match=r"bound 0\.05"):
        onnxnorm.verify(*paths[:2])


def test_a_tolerance_is_met_or_nothing_is_written(paths):
    onnx.save(encoder(EVERY_POSITION), paths[0])
    report = onnxnorm.convert(*paths[:2], "int8", tolerance=8e-3, skip_padding=True)
    assert {"int8", "fast"} == set(precisions(report)) and report.verification.error <= 8e-3
    with pytest.raises(MismatchError):
        onnxnorm.convert(paths[0], paths[2], "int8", tolerance=1e-6)
    assert not paths[2].exists() and len(list(paths[0].parent.iterdir())) == 2


@pytest.mark.parametrize("before", ["full", "fast"])
def test_a_converted_model_takes_fewer_bits_and_never_more(before):
    proto, feed = encoder("first"), batch("1" * 70, "111", length=70)
    converted = convert(convert(proto, precision=before).proto, precision="int8")
    assert set(precisions(converted.report)) == {"int8"} and not converted.counts["RoundRows"]
    assert (
        error(open_kernels(converted.proto).run(None, feed)[0], open_session(proto).run(None, feed)[0]) < 0.04
    )
    assert not any(convert(converted.proto, precision=it).report.changed for it in ("full", "fast", "int8"))


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"per_channel": True, "reduce_range": True}, {"weight_type": QuantType.QUInt8}], ids=str
)
def test_a_quantised_file_gets_no_further_from_its_float_model(paths, tmp_path, options, fused):
    source, quantised, converted = paths
    onnx.save(encoder(EVERY_POSITION), source)
    quantize_dynamic(source, quantised, **options)
    if fused:
        import onnxruntime as ort

        saving = ort.SessionOptions()
        saving.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        saving.optimized_model_filepath = str(tmp_path / "fused.onnx")
        ort.InferenceSession(quantised, saving)
        quantised = tmp_path / "fused.onnx"
    before = {node.op_type for node in onnx.load(quantised).graph.node}
    assert before >= ({"DynamicQuantizeMatMul", "MatMulIntegerToFloat"} if fused else {"MatMulInteger"})
    assert not onnxnorm.convert(quantised, converted, verify=False).counts.get("linear")

    report = onnxnorm.convert(quantised, converted, "int8")
    assert report.counts["linear"] == 12 and report.verification.verified
    assert "int8" in precisions(report) and report.verification.bound < 0.01
    assert not any(
        "Integer" in node.op_type or "Quant" in node.op_type for node in onnx.load(converted).graph.node
    )
    feed = batch(*["1" * 30] * 4)
    wanted, stock = (open_session(path).run(None, feed)[0] for path in (source, quantised))
    assert error(open_kernels(converted).run(None, feed)[0], wanted) <= error(stock, wanted)


@pytest.mark.parametrize(
    "product",
    [
        "p = MatMulInteger(q, w, z)  f = Cast<to = 1>(p)  both = Mul(s, step)  y = Mul(f, both)",
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, step, zero)",
        "y = com.microsoft.MatMulIntegerToFloat(q, w, s, step, z)",
        "y = com.microsoft.QAttention<num_heads = 4>(q, w, bias, s, step, , z)",
    ],
    ids=["MatMulInteger", "DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QAttention"],
)
def test_saturation_in_onnxruntime_does_not_loosen_the_bound(paths, product):
    """Without VNNI, pairs of products with weights this large overflow there."""
    source, converted, _ = paths
    text = f"(float[B, S, 64] x) => (float[B, S, N] y) {{ q, s, z = DynamicQuantizeLinear(x)  {product} }}"
    w = RANDOM.choice(np.array([-127, 127], np.int8), (64, 192))
    onnx.save(model(text, w=w, zero=np.array(0, np.int8), bias=(192,), step=0.001), source)
    verification = onnxnorm.convert(source, converted, "int8").verification
    assert verification.verified and verification.bound < 0.015


def test_a_quantised_attention(paths):
    text = """(float[B, S, 64] x, int32[B] lengths) => (float[B, S, 64] y) {
        q, s, z = DynamicQuantizeLinear(x)
        y = com.microsoft.QAttention<num_heads = 4>(q, w, bias, s, step, lengths, z) }"""
    w = RANDOM.integers(-60, 60, (64, 192), np.int8)
    proto = model(text, w=w, bias=(192,), step=0.002)
    feed = {"x": RANDOM.standard_normal((2, 9, 64), np.float32), "lengths": np.array([9, 4], np.int32)}
    converted = convert(proto, precision="int8")
    assert converted.counts["XWPlusB"] == converted.counts["Attention"] == 1
    assert (
        error(open_kernels(converted.proto).run(None, feed)[0], open_session(proto).run(None, feed)[0]) < 0.02
    )


@pytest.mark.parametrize(
    "change",
    [("Mul(s, step)", "Mul(step, step)"), ("(q, w, z)", "(q, w)"), ("y = Mul(f, both)", "y = Div(f, both)")],
)
def test_an_integer_product_that_means_something_else_stays(change):
    text = """(float[M, 64] x) => (float[M, 64] y) { q, s, z = DynamicQuantizeLinear(x)
        p = MatMulInteger(q, w, z)  f = Cast<to = 1>(p)  both = Mul(s, step)  y = Mul(f, both) }"""
    constants = {"w": RANDOM.integers(-60, 60, (64, 64), np.int8), "step": 0.01}
    assert convert(model(text, **constants), precision="int8").ops == "XWPlusB"
    assert not convert(model(text.replace(*change), **constants), precision="int8").report.changed
