"""The destination is the old model or the new one, and the source is never harmed."""

import itertools
import os
import resource
import shutil
import signal
import tracemalloc
from pathlib import Path

import onnx
import pytest
from small_models import assert_computes, block, contents, result, write

from onnxnorm import OnnxNormError, convert, files, restore

any_storage = pytest.mark.parametrize("data", [None, "weights"])


@any_storage
def test_another_folder_holds_all_that_the_model_needs(tmp_path, data):
    source = write(tmp_path / "from" / "model.onnx", data=data)
    (tmp_path / "to").mkdir()
    convert(source, tmp_path / "to" / "fast.onnx")
    (tmp_path / "from").rename(tmp_path / "gone")
    moved = (tmp_path / "to").rename(tmp_path / "moved")
    assert len(contents(moved)) == (2 if data else 1)
    onnx.checker.check_model(moved / "fast.onnx", full_check=True)
    assert_computes(result(moved / "fast.onnx"), block())


@any_storage
def test_in_place_there_and_back(tmp_path, data):
    path = write(tmp_path / "model.onnx", data=data)
    path.chmod(0o640)
    for step in (convert, convert, restore):
        step(path, path)
        assert_computes(result(path), block())
        assert len(list(tmp_path.glob("*.onnx"))) == 1
    assert path.stat().st_mode & 0o777 == 0o640


@any_storage
def test_the_same_input_gives_the_same_bytes(tmp_path, data):
    source, destination = write(tmp_path / "model.onnx", data=data), tmp_path / "fast.onnx"
    convert(source, destination, verify=False)
    first = contents(tmp_path)
    for again in (source, destination):
        convert(again, destination, verify=False)
        assert contents(tmp_path) == first


@pytest.mark.parametrize("keep", [os.rename, shutil.copy, os.link])
def test_an_earlier_result_that_was_kept_keeps_its_data(tmp_path, keep):
    fast, kept = tmp_path / "fast.onnx", tmp_path / "kept.onnx"
    convert(write(tmp_path / "0.onnx", block(0), "0.data"), fast, verify=False)
    [data] = tmp_path.glob("fast.onnx.*.data")
    keep(fast, kept)
    convert(write(tmp_path / "1.onnx", block(1), "1.data"), fast, verify=False)
    assert_computes(result(kept), block(0))
    assert_computes(result(fast), block(1))
    assert files.other_data_files(fast) == [data]


def test_conversions_that_race_leave_a_whole_model(tmp_path, monkeypatch):
    sources, fast = (
        [write(tmp_path / f"{seed}.onnx", block(seed), f"{seed}.data") for seed in (0, 1)],
        tmp_path / "fast.onnx",
    )

    def overtaken(path, target, replace=Path.replace):
        if target == fast:  # its data is in place, and its model is about to be
            monkeypatch.undo()
            convert(sources[1], fast, verify=False)
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", overtaken)
    convert(sources[0], fast, verify=False)
    assert_computes(result(fast), block(0))


def test_a_renamed_source_keeps_its_data(tmp_path):
    convert(write(tmp_path / "model.onnx", data="weights"), tmp_path / "fast.onnx")
    renamed = (tmp_path / "fast.onnx").rename(tmp_path / "renamed.onnx")
    restore(renamed, tmp_path / "fast.onnx")
    assert_computes(result(renamed), block())


def test_a_model_that_outgrows_protobuf_gets_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(files.tensors, "PROTOBUF_LIMIT", 10_000)
    convert(write(tmp_path / "model.onnx"), tmp_path / "fast.onnx")
    assert len(list(tmp_path.glob("fast.onnx.*.data"))) == 1
    assert_computes(result(tmp_path / "fast.onnx"), block())


def test_external_weights_pass_through_the_heap_one_at_a_time(tmp_path):
    layers, width = 16, 512
    model = block(width=width)
    for layer in range(layers):
        model.graph.initializer.add().CopyFrom(model.graph.initializer[0])
        model.graph.initializer[-1].name = f"extra{layer}"
        model.graph.node.append(onnx.helper.make_node("MatMul", ["y", f"extra{layer}"], [f"y{layer}"]))
        model.graph.output.append(onnx.helper.make_tensor_value_info(f"y{layer}", 1, ["N", width]))
    source = write(tmp_path / "model.onnx", model, "weights")
    tracemalloc.start()
    try:
        assert convert(source, tmp_path / "fast.onnx", verify=False).counts["linear"] == layers + 2
        assert tracemalloc.get_traced_memory()[1] < (tmp_path / "weights").stat().st_size / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nowhere/fast.onnx", "no folder"),
        (".", "it is a folder"),
        ("fast.ort", r"ends in \.ort"),
        ("fast.json", r"ends in \.json"),
        ("weights", "holds the model's external data"),
    ],
)
def test_a_destination_that_will_not_do(tmp_path, name, message):
    source = write(tmp_path / "model.onnx", data="weights")
    before = contents(tmp_path)
    with pytest.raises(OnnxNormError, match=message):
        convert(source, tmp_path / name)
    assert contents(tmp_path) == before


@any_storage
def test_a_write_that_runs_out_of_room(tmp_path, data):
    source, destination = write(tmp_path / "model.onnx", data=data), tmp_path / "fast.onnx"
    convert(write(tmp_path / "old.onnx", block(1), data and "old.data"), destination, verify=False)
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OnnxNormError, match=r"cannot write .*fast\.onnx: File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
        try:
            convert(source, destination, verify=False)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before


def killed_at(step, action):
    """Runs `action` in a child that dies before its `step`-th flush, rename or removal, if it has one."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    steps = itertools.count()

    def mortal(function):
        def call(*arguments, **keywords):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **keywords)

        return call

    try:
        os.fsync, os.replace, os.unlink = map(mortal, (os.fsync, os.replace, os.unlink))
        action()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_step_leaves_a_whole_model(tmp_path):
    source, destination = write(tmp_path / "model.onnx", data="weights"), tmp_path / "fast.onnx"
    convert(write(tmp_path / "old.onnx", block(1), "old.data"), destination, verify=False)
    old, outcomes = destination.read_bytes(), []
    while killed_at(len(outcomes), lambda: convert(source, destination, verify=False)):
        outcomes.append(destination.read_bytes() == old)
        assert_computes(result(destination), block(1 if outcomes[-1] else 0))
        assert_computes(result(source), block())
    assert outcomes.count(True) >= 4
    assert_computes(result(destination), block())
