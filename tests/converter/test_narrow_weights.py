"""Weights that are exact in 16 bits are stored so, and a tied embedding is stored once."""

import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest
from converting import assert_computes, checked, convert, model, random_feed
from harness import open_kernels, open_session

from onnxnorm.ops.bodies import inline

SINGLE = np.random.default_rng(0).standard_normal((301, 70), np.float32)
HALF = SINGLE.astype(np.float16).astype(np.float32)
BRAIN = (SINGLE * np.float32(1e-9)).astype(ml_dtypes.bfloat16).astype(np.float32)
NEARLY = np.concatenate([HALF[:-1], SINGLE[-1:]])


def stored_bytes(proto):
    return sum(len(tensor.raw_data) for tensor in proto.graph.initializer)


@pytest.mark.parametrize(
    ("weights", "opset", "number"),
    [(HALF, 9, 4), (BRAIN, 13, 5), (BRAIN, 12, 2), (SINGLE, 18, 2), (NEARLY, 18, 2)],
)
def test_the_format_is_the_smallest_that_loses_nothing(weights, opset, number):
    proto = model("(float[B,301] x) => (float[B,70] y) { y = MatMul(x, w) }", opset, w=weights)
    converted = checked(proto)
    assert converted.attributes("XWPlusB")["weights_format"] == number
    assert stored_bytes(converted.proto) == 301 * 80 * (4 if number == 2 else 2)
    restored = ir.from_proto(converted.proto)
    inline(restored)
    [plain] = restored.graph.initializers.values()
    np.testing.assert_array_equal(plain.const_value.numpy(), weights, strict=True)


@pytest.mark.parametrize("rows", [1, 2, 6, 7, 50])
def test_the_arithmetic_is_that_of_float32_weights(rows):
    text, x = "(float[B,301] x) => (float[B,70] y) { y = MatMul(x, w) }", {"x": SINGLE.T[:rows].copy()}
    narrow, wide = (
        open_kernels(convert(model(text, opset, w=BRAIN)).proto).run(None, x) for opset in (13, 12)
    )
    np.testing.assert_array_equal(narrow, wide)


def test_a_factor_is_absorbed_and_the_weights_stay_exact():
    text = (
        "(float[B,301] x) => (float[B,70] y) { p = MatMul(x, w)  a = Add(p, b)  s = Mul(a, c)  y = Relu(s) }"
    )
    converted = checked(proto := model(text, w=HALF, b=(70,), c=(70,)))
    assert (converted.ops, converted.attributes("XWPlusB")["weights_format"]) == ("XWPlusB", 4)
    feed = random_feed(proto)
    expected = open_session(proto).run(None, feed)
    assert_computes(convert(converted.proto, precision="fast").proto, [feed], [expected], 1e-3)


def tied(weights, indices="int64", then=""):
    text = f"""({indices}[B,T] ids) => (float[B,T,301] y) {{
        e = Gather(w, ids)  h = Tanh(e)  t = Transpose(w)  p = MatMul(h, t)  {then or "y = Identity(p)"}
    }}"""
    return model(text, w=weights, k=0.3), {"ids": np.array([[0, 300, -1], [17, -301, 16]], indices)}


@pytest.mark.parametrize("indices", ["int64", "int32"])
@pytest.mark.parametrize(("weights", "share"), [(SINGLE, 1), (HALF, 0.5)])
def test_a_tied_embedding_is_stored_once(weights, share, indices):
    proto, feed = tied(weights, indices)
    full = checked(proto, feed)
    assert full.ops.endswith("Embedding Tanh XWPlusB") and full.report.counts == {"linear": 1}
    assert stored_bytes(full.proto) < 1.05 * share * weights.nbytes
    for source in (proto, full.proto):
        assert (
            stored_bytes(checked(source, feed, precision="fast", tolerance=1e-3).proto)
            < 0.55 * weights.nbytes
        )
    restored = ir.from_proto(full.proto)
    inline(restored)
    assert stored_bytes(ir.to_proto(restored)) < 1.01 * weights.nbytes
    assert_computes(ir.to_proto(restored), [feed], [open_session(proto).run(None, feed)])


def test_a_table_is_not_read_from_weights_that_were_scaled():
    assert checked(*tied(SINGLE, then="y = Mul(p, k)")).ops == "Gather Tanh XWPlusB"


@pytest.mark.parametrize("index", [301, -302])
def test_an_index_in_the_padding_is_an_error(index):
    with pytest.raises(Exception, match=f"Embedding: Indices holds {index}, expected -301 to 300"):
        open_kernels(convert(tied(HALF)[0]).proto).run(None, {"ids": np.array([[index]])})


@pytest.mark.parametrize(
    ("table", "ops"), [(HALF, "Gather Cast"), (BRAIN, "Gather Cast"), (NEARLY, "Gather")]
)
def test_another_table_is_stored_in_16_bits_if_exact(table, ops):
    text = "(int64[T] ids) => (float[T,4] y) { e = Gather(table, ids)  y = MatMul(e, w) }"
    converted = checked(model(text, table=table, w=(70, 4)), {"ids": np.array([3, -1])})
    assert converted.ops == f"{ops} XWPlusB"
    assert (stored_bytes(converted.proto) < 0.6 * table.nbytes) == ("Cast" in ops)


@pytest.mark.parametrize(("change", "ops"), [(0, "Embedding XWPlusB"), (1, "Gather XWPlusB")])
def test_a_transposed_copy_of_a_table_is_the_same_table(change, ops):
    table = np.random.default_rng(0).standard_normal((301, 70), np.float32)
    copy = table.T.copy()
    copy[-1, -1] += change
    text = "(int64[T] ids) => (float[T,301] y) { e = Gather(table, ids)  y = MatMul(e, copy) }"
    assert checked(model(text, table=table, copy=copy), {"ids": np.array([0, 300, 7])}).ops == ops
