"""`enable` reaches the sessions that other libraries open, and `status` tells."""

import subprocess
import sys
import warnings

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime import InferenceSession as ImportedByName
from small_models import FEEDS, assert_computes, block, write

import onnxnorm


class Subclassed(ort.InferenceSession):
    pass


def model(text, **constants):
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> main {text}')
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.float32(it), name) for name, it in constants.items()
    )
    return proto


@pytest.fixture(autouse=True)
def disabled_afterwards():
    yield
    onnxnorm.disable()


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "model.onnx")


@pytest.mark.parametrize("kind", [ImportedByName, Subclassed, onnxnorm.InferenceSession])
def test_it_reaches_the_class_however_that_was_imported(path, kind):
    expected = onnxnorm.InferenceSession(path).run(None, FEEDS)[0]
    assert not np.array_equal(expected, ort.InferenceSession(path).run(None, FEEDS)[0])
    onnxnorm.enable()
    onnxnorm.enable()
    session = kind(path, providers=["CPUExecutionProvider"])
    np.testing.assert_array_equal(session.run(None, FEEDS)[0], expected)
    found = onnxnorm.status(session)
    assert (
        found.native == 3 and found.verification.startswith("Verified") and session._model_path == str(path)
    )


def test_disabling_leaves_open_sessions_as_they_are(path):
    stock = ort.InferenceSession._create_inference_session
    onnxnorm.enable()
    session = ort.InferenceSession(path)
    onnxnorm.disable()
    assert ort.InferenceSession._create_inference_session is stock
    assert [onnxnorm.status(it).native for it in (session, ort.InferenceSession(path))] == [3, 0]
    assert_computes(session.run(None, FEEDS)[0], block())
    session.set_providers(["CPUExecutionProvider"])
    assert onnxnorm.status(session).native == 0


def test_importing_changes_nothing_and_a_cached_model_needs_no_onnx(path):
    onnxnorm.InferenceSession(path)
    script = """if True:
        import sys, onnxruntime, onnxnorm
        before = onnxnorm.status(onnxruntime.InferenceSession(sys.argv[1])).native
        onnxnorm.enable()
        sys.executable = None
        after = onnxnorm.status(onnxruntime.InferenceSession(sys.argv[1])).native
        print(before, after, "onnx" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).split() == [
        "0",
        "3",
        "False",
    ]


def test_status_of_sessions_that_others_opened(path, tmp_path):
    onnxnorm.convert(path, converted := tmp_path / "fast.onnx", verify=False)
    onnxnorm.register(options := ort.SessionOptions())
    sessions = (
        ort.InferenceSession(path),
        ort.InferenceSession(converted),
        ort.InferenceSession(converted, options),
    )
    plain, unregistered, registered = map(onnxnorm.status, sessions)
    assert (plain.native, unregistered.native, registered.native) == (0, 0, 3)
    assert "not converted" in str(plain) and "not registered" in str(unregistered)
    with pytest.raises(onnxnorm.OnnxNormError, match="not a str"):
        onnxnorm.status("model.onnx")


def test_a_model_that_fails_verification_runs_as_it_is_with_one_warning(tmp_path):
    """Its layer reads a large offset that the weights cancel, which 16 bits cannot carry."""
    w = np.random.default_rng(0).standard_normal((128, 128), "f")
    text = "(float[4, 128] x) => (float[4, 128] y) { r = Add(x, offset)  a = Abs(r)  y = MatMul(a, w) }"
    path, x = write(tmp_path / "model.onnx", model(text, w=w - w.mean(axis=0), offset=300.0)), w[:4]
    expected = ort.InferenceSession(path).run(None, {"x": x})[0]
    onnxnorm.enable("fast")
    for _ in range(2):
        with pytest.warns(UserWarning, match="leaves the model as it is: the outputs differ") as caught:
            session = ort.InferenceSession(path)
        assert len(caught) == 1 and caught[0].filename == __file__ and not onnxnorm.status(session).native
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], expected)


def test_a_model_with_nothing_to_replace_opens_silently(tmp_path):
    path = write(tmp_path / "model.onnx", model("(float[2] x) => (float[2] y) { y = Relu(x) }"))
    onnxnorm.enable()
    with warnings.catch_warnings(action="error"):
        assert "nothing" in onnxnorm.status(ort.InferenceSession(path)).reason


def test_what_is_compared_stays_as_it_is(path):
    onnxnorm.enable("int8")
    assert onnxnorm.verify(path, path).error < 1e-6


def test_a_wrong_precision_is_refused_at_once():
    with pytest.raises(onnxnorm.OnnxNormError, match="expected one of full, fast, int8"):
        onnxnorm.enable("half")
