"""`onnxnorm.InferenceSession` stands in for onnxruntime's."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from small_models import FEEDS, assert_computes, block, contents, op_types, result, write

import onnxnorm
from onnxnorm.ops.outline import outline_of

CPU = ["CPUExecutionProvider"]
OURS = ["XWPlusB", "LayerNorm", "XWPlusB"]


@pytest.fixture
def options(tmp_path_factory):
    """Options that record which operators ran."""
    options = ort.SessionOptions()
    options.enable_profiling, options.intra_op_num_threads = True, 1
    options.profile_file_prefix = str(tmp_path_factory.mktemp("profile") / "run")
    return options


@pytest.fixture
def converted(tmp_path):
    onnxnorm.convert(write(tmp_path / "model.onnx"), tmp_path / "fast.onnx", verify=False)
    return tmp_path / "fast.onnx"


def operators_run(session):
    assert_computes(session.run(None, FEEDS)[0], block())
    events = json.loads(Path(session.end_profiling()).read_text())
    return [event["args"]["op_name"] for event in events if event["name"].endswith("_kernel_time")]


@pytest.mark.parametrize("form", [str, Path, Path.read_bytes])
def test_it_runs_any_model_on_our_kernels(converted, options, form):
    for path in (converted, converted.with_name("model.onnx")):
        session = onnxnorm.InferenceSession(form(path), options, providers=CPU)
        assert isinstance(session, ort.InferenceSession)
        assert session.get_modelmeta().custom_metadata_map == {"key": "value"}
        assert operators_run(session) == OURS


def test_it_needs_no_options(tmp_path):
    session = onnxnorm.InferenceSession(path_or_bytes=write(tmp_path / "model.onnx"))
    assert_computes(session.run(None, FEEDS)[0], block())


def test_external_data_is_converted_without_touching_the_folder(tmp_path, options):
    path = write(tmp_path / "model.onnx", data="weights")
    before = contents(tmp_path)
    assert operators_run(onnxnorm.InferenceSession(path, options)) == OURS
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    assert operators_run(onnxnorm.InferenceSession(path.read_bytes(), options)) == OURS
    assert contents(tmp_path) == before


def test_it_holds_no_converted_copy_and_can_still_change_providers(tmp_path, options):
    session = onnxnorm.InferenceSession(write(tmp_path / "model.onnx"), options)
    assert not any(isinstance(value, bytes) for value in vars(session).values())
    session.set_providers(ort.get_available_providers())
    assert operators_run(session) == OURS


def test_a_converted_model_opens_without_importing_onnx(converted):
    script = "import sys, onnxnorm; onnxnorm.InferenceSession(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, converted], text=True).split()
    assert "onnxruntime" in modules and not {"onnx", "onnx_ir", "google.protobuf"} & set(modules)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_another_provider_gets_standard_operators(converted, options, monkeypatch):
    providers = [("CUDAExecutionProvider", {}), *CPU]
    if "CUDAExecutionProvider" not in ort.get_available_providers():
        assert operators_run(onnxnorm.InferenceSession(converted, options, CPU)) == OURS
    # These options have had our kernels registered, and onnxruntime itself falls back to the CPU.
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CUDAExecutionProvider", *CPU])
    for path in (converted, converted.with_name("model.onnx")):
        ran = operators_run(onnxnorm.InferenceSession(path, options, providers))
        assert "LayerNormalization" in ran and not set(ran) & set(OURS)


@pytest.mark.parametrize("data", [None, "weights"])
def test_the_optimised_model_runs_with_and_without_the_plugin(tmp_path, data):
    options, saved = ort.SessionOptions(), tmp_path / "optimised.onnx"
    options.optimized_model_filepath = str(saved)
    onnxnorm.InferenceSession(write(tmp_path / "model.onnx", data=data), options)
    assert op_types(saved) == OURS
    assert_computes(result(saved), block())
    assert_computes(onnxnorm.InferenceSession(saved).run(None, FEEDS)[0], block())


@pytest.mark.parametrize("name", ["model.onnx", "fast.onnx"])
@pytest.mark.parametrize(("saved", "entry"), [("saved.ort", ""), ("saved.bin", "ORT")])
def test_a_saved_ort_file_runs_anywhere(converted, name, saved, entry):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(converted.with_name(saved))
    options.add_session_config_entry("session.save_model_format", entry)
    with pytest.warns(UserWarning, match=r"standard operators.*\.ort format") as caught:
        onnxnorm.InferenceSession(converted.with_name(name), options)
    assert len(caught) == 1
    for kind in (ort.InferenceSession, onnxnorm.InferenceSession):
        assert_computes(kind(converted.with_name(saved).read_bytes()).run(None, FEEDS)[0], block())


OTHER = onnx.numpy_helper.to_array(block(1).graph.initializer[0]).copy()
OTHER_FILE = np.concatenate([OTHER, OTHER]).tobytes()
SUPPLIES = {
    "weights": lambda options, value: options.add_initializer("w2", value(OTHER)),
    "bias": lambda options, value: options.add_initializer("b", value(OTHER[0])),
    "external": lambda options, value: options.add_external_initializers(["w1"], [value(OTHER)]),
    "file": lambda options, _: options.add_external_initializers_from_files_in_memory(
        ["data"], [OTHER_FILE], [len(OTHER_FILE)]
    ),
}


@pytest.mark.parametrize("supply", SUPPLIES)
def test_weights_that_the_options_supply_are_used(tmp_path, supply):
    path, options, values = write(tmp_path / "model.onnx", data="data"), ort.SessionOptions(), []
    SUPPLIES[supply](
        options, lambda array: values.append(ort.OrtValue.ortvalue_from_numpy(array)) or values[-1]
    )
    expected = ort.InferenceSession(path, options).run(None, FEEDS)[0]
    assert not np.allclose(expected, result(path))
    with pytest.warns(UserWarning, match="the options supply") as caught:
        np.testing.assert_array_equal(onnxnorm.InferenceSession(path, options).run(None, FEEDS)[0], expected)
    assert len(caught) == 1


def test_options_that_supply_something_else_do_not_stop_a_conversion(tmp_path, options):
    options.add_initializer("absent", value := ort.OrtValue.ortvalue_from_numpy(OTHER))
    assert operators_run(onnxnorm.InferenceSession(write(tmp_path / "model.onnx"), options)) == OURS
    assert len(list(Path(options.profile_file_prefix).parent.iterdir())) == 1
    options.add_initializer("w1", value)  # asking has added nothing


def test_a_model_that_cannot_be_converted_runs_as_it_is(tmp_path):
    model = block()
    unused = (
        onnx.numpy_helper.from_array(np.ones(1, "f"), "unused"),
        onnx.numpy_helper.from_array(np.zeros(1, int)),
    )
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*unused, [3]))
    with pytest.warns(UserWarning, match="leaves the model as it is.*sparse"):
        session = onnxnorm.InferenceSession(write(tmp_path / "model.onnx", model))
    assert_computes(session.run(None, FEEDS)[0], block())


def test_errors_are_onnxruntimes_with_our_explanation(tmp_path):
    with pytest.raises(Exception) as stock:
        ort.InferenceSession(tmp_path / "missing.onnx")
    with pytest.raises(stock.type) as ours:
        onnxnorm.InferenceSession(tmp_path / "missing.onnx")
    assert "does not exist" in ours.value.__notes__[0]


def test_a_converted_model_is_told_by_its_nodes_or_functions(converted):
    content, model = converted.read_bytes(), onnx.load(converted)
    del model.functions[:]
    outlines = outline_of(content), outline_of(model.SerializeToString())
    assert [(it.nodes, it.has_bodies) for it in outlines] == [(3, True), (3, False)]
    model = block()
    model.doc_string = "ai.onnx.contrib LayerNorm"
    for other in (model.SerializeToString(), b"", bytes(100), b"\xff" * 100, content[:20]):
        assert not outline_of(other).nodes
