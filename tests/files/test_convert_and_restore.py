import json

import numpy as np
import onnx
import pytest
from harness import build, open_session, register_plugin
from small_models import assert_computes, block, contents, op_types, result, write

from onnxnorm import OnnxNormError, conversion, convert, restore
from onnxnorm.ops import packing
from onnxnorm.verification import MismatchError


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "model.onnx")


@pytest.fixture
def fast(tmp_path):
    return tmp_path / "fast.onnx"


def test_convert_reports_what_it_replaced_and_checked(source, fast):
    steps = []
    report = convert(str(source), str(fast), dims={"N": 5}, progress=steps.append)
    assert op_types(fast) == ["XWPlusB", "LayerNorm", "XWPlusB"]
    data = json.loads(json.dumps(report.to_dict()))
    assert data["counts"] == {"linear": 2, "layer_norm": 1}
    assert data["verification"]["verified"] and "N=5" in data["verification"]["inputs"]
    assert steps[0] == "Reading the model" and "Running the original" in steps
    for register in (None, register_plugin):
        assert_computes(result(fast, register), block())


def test_an_unverified_conversion_says_so(source, fast):
    assert convert(source, fast, verify=False).to_dict()["verification"] is None


def test_only_and_skip_choose(source, fast):
    assert convert(source, fast, only=["linear"], skip=["second"]).counts == {"linear": 1}


@pytest.mark.parametrize("data", [None, "weights"])
def test_a_mismatch_writes_nothing(tmp_path, fast, monkeypatch, data):
    def faulty_rewrite(model, rewrite=conversion.rewrite, **options):
        model.graph.node("norm").replace_input_with(1, model.graph.initializers["b"])
        return rewrite(model, **options)

    source = write(tmp_path / "model.onnx", data=data)
    convert(source, fast)
    before = contents(tmp_path)
    monkeypatch.setattr(conversion, "rewrite", faulty_rewrite)
    for destination in (fast, source, tmp_path / "new.onnx"):
        with pytest.raises(MismatchError):
            convert(source, destination)
    assert contents(tmp_path) == before


def test_fast_precision_is_held_to_its_bound(tmp_path, fast):
    source = write(tmp_path / "wide.onnx", block(width=256))
    with pytest.raises(MismatchError, match=r"relative error.*--tolerance"):
        convert(source, fast, "fast", tolerance=1e-6)
    assert not fast.exists()
    assert 1e-6 < convert(source, fast, "fast").verification.error < 1e-3


def assert_restored(path):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert op_types(path) == ["MatMul", "Add", "LayerNormalization", "MatMul"]
    weights = sorted(tensor.raw_data for tensor in model.graph.initializer)
    assert weights == sorted(tensor.raw_data for tensor in block().graph.initializer)
    assert (model.ir_version, list(model.opset_import)) == (8, list(block().opset_import))
    assert model.metadata_props == block().metadata_props and not model.functions
    assert_computes(result(path), block())


def test_restore_gives_back_the_operators_and_the_weights(source, fast):
    convert(source, fast)
    assert restore(fast, fast) == 3
    assert_restored(fast)
    assert convert(fast, fast).counts == {"linear": 2, "layer_norm": 1}


def test_restore_needs_no_bodies(source, fast, tmp_path):
    def save_optimised(options):
        register_plugin(options)
        options.optimized_model_filepath = str(tmp_path / "optimised.onnx")

    convert(source, fast)
    open_session(fast, save_optimised)
    assert not onnx.load(tmp_path / "optimised.onnx").functions
    assert restore(tmp_path / "optimised.onnx", tmp_path / "restored.onnx") == 3
    assert_computes(result(tmp_path / "restored.onnx"), block())

    model = onnx.load(fast)
    del model.functions[:]
    restore(write(fast, model), fast)
    assert_restored(fast)


def test_restore_finds_nothing_in_a_plain_model(source, fast):
    assert restore(source, fast) == 0
    assert_restored(fast)


@pytest.mark.parametrize("constants", [(), ("W", "WScale")])
def test_restore_of_int16_weights(fast, constants):
    x, w = np.random.default_rng(0).standard_normal((2, 301, 21), np.float32)
    integers, steps = packing.quantize(w)
    attributes = {"weights_format": 3, "weights_shape": w.shape, "constants": constants}
    model, feeds = build("XWPlusB", x.T, integers, None, None, steps, **attributes)
    restore(write(fast, model), fast)
    assert (op_types(fast) == ["MatMul"]) == bool(constants)
    expected = x.T.astype(np.float64) @ packing.dequantize(integers, steps, *w.shape)
    assert np.linalg.norm(result(fast, feeds=feeds) - expected) <= 1e-6 * np.linalg.norm(expected)


def test_restore_does_not_trust_packed_weights(fast):
    w = np.ones((8, 20), np.float32)
    model, _ = build(
        "XWPlusB", w.T, packing.pack(w), weights_format=2, weights_shape=[8, 40], constants=["W"]
    )
    with pytest.raises(OnnxNormError, match=r"\(2, 8, 16\).*expected.*\(3, 8, 16\)"):
        restore(write(fast, model), fast)
