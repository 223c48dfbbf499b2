"""Files as users have them convert like clean ones."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from harness import open_kernels, open_session
from small_models import FEEDS, assert_computes, block, result, write

import onnxnorm


def parsed(text, opset, ir_version=4, **shapes):
    model = onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["": {opset}, "ai.onnx.ml": 1]> g {text}'
    )
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(random.uniform(0.1, 1, shape).astype("f"), name)
        )
    return model


@pytest.mark.parametrize("opset", [7, 8])
def test_old_opsets_are_raised(tmp_path, opset):
    text = """(float[1,2,2,2] x) => (float[1,3] y) {
        s = ImageScaler<scale=2.0, bias=[1.0, 2.0]>(x)  u = Upsample<scales=[1.0, 1.0, 2.0, 2.0]>(s)
        n = BatchNormalization<spatial=1>(u, g, g, g, g)  f = Flatten(n)  y = Gemm(f, w, b)
    }"""
    source = write(tmp_path / "old.onnx", parsed(text, opset, g=2, w=(32, 3), b=3))
    report = onnxnorm.convert(source, tmp_path / "new.onnx")
    assert report.counts == {"linear": 1} and report.verification.verified
    assert onnx.load(tmp_path / "new.onnx").opset_import[0].version == 9
    feeds = {"x": np.arange(8, dtype="f").reshape(1, 2, 2, 2)}
    np.testing.assert_allclose(
        open_kernels(tmp_path / "new.onnx").run(None, feeds), open_session(source).run(None, feeds), 1e-5
    )


def test_what_opset_9_lacks_is_named(tmp_path):
    text = """(float[1,2] x) => (float[1,2] y) {
        [bn] n = BatchNormalization<spatial=0>(x, g, g, g, g)  y = MatMul(n, w)
    }"""
    with pytest.raises(onnxnorm.OnnxNormError, match="BatchNormalization node 'bn' has no equal in opset 9"):
        onnxnorm.convert(write(tmp_path / "old.onnx", parsed(text, 7, g=2, w=(2, 2))), tmp_path / "new.onnx")


def test_an_ancient_model_with_nothing_to_replace_is_copied(tmp_path):
    model = parsed("(float[1,2] x) => (float[1,2] y) { y = Identity(x) }", 1, 3)
    assert not onnxnorm.convert(write(tmp_path / "old.onnx", model), tmp_path / "new.onnx").counts
    assert onnx.load(tmp_path / "new.onnx").opset_import == model.opset_import


def test_a_classifier_with_maps(tmp_path):
    text = """(map(string, float) named, float[B,2] x)
    => (int64[B,1] label, seq(map(int64, float)) y, float[1,2] v) {
        v = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b"]>(named)
        s = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(x)  h = MatMul(s, w)  p = Softmax(h)
        label = ArgMax<axis=1>(p)  y = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1, 2]>(p)
    }"""
    source = write(tmp_path / "model.onnx", model := parsed(text, 17, 8, w=(2, 3)))
    assert onnxnorm.convert(source, tmp_path / "new.onnx").counts == {"linear": 1}
    converted = onnx.load(tmp_path / "new.onnx")
    assert (converted.graph.input, converted.graph.output) == (model.graph.input, model.graph.output)
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    feeds = {"named": {"a": 1.0}, "x": np.float32([[1, 2]])}
    expected = open_session(source).run(["y"], feeds)[0][0]
    for session in (
        open_kernels(converted),
        onnxnorm.InferenceSession(source, options),
        open_session(tmp_path / "saved.onnx"),
    ):
        assert session.run(["y"], feeds)[0][0] == pytest.approx(expected)


def test_text_that_is_not_utf_8(tmp_path):
    model = block()
    model.doc_string = model.graph.node[0].name = model.metadata_props[0].value = "cafX"
    content = model.SerializeToString().replace(b"cafX", b"caf\xe9").replace(b"biased", b"bias\xe9d")
    (tmp_path / "model.onnx").write_bytes(content)
    assert onnxnorm.convert(tmp_path / "model.onnx", tmp_path / "new.onnx").verification.verified
    assert onnx.load(tmp_path / "new.onnx").doc_string == r"caf\xe9"
    assert_computes(onnxnorm.InferenceSession(content).run(None, FEEDS)[0], block())


def test_nodes_in_any_order(tmp_path):
    model = block()
    nodes = list(block().graph.node)
    del model.graph.node[:]
    model.graph.node.extend(reversed(nodes))
    assert (
        onnxnorm.convert(write(tmp_path / "model.onnx", model), tmp_path / "new.onnx").counts["linear"] == 2
    )
    assert_computes(result(tmp_path / "new.onnx"), block())
