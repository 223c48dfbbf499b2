"""A file that cannot be converted gets one line that says why, and nothing is written."""

import os

import onnx
import pytest
from small_models import assert_computes, block, result, write

from onnxnorm import OnnxNormError, convert
from onnxnorm.files import load

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 90405214\n"


def assert_refused(source, message):
    destination = source.with_name("out.onnx")
    with pytest.raises(OnnxNormError, match=message) as caught:
        convert(source, destination)
    assert "\n" not in str(caught.value) and not destination.exists()


def pointing_to(path, **entries):
    """Rewrites where the model at `path` says that its first weights are."""
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html><html>Not found</html>", "not an ONNX model"),
        (block().graph.initializer[0].SerializeToString(), "not an ONNX model"),
        (block().SerializeToString()[:5000], "truncated"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"\x14\0\0\0ORTM" + bytes(64), r"\.ort format"),
        (block(opset=6).SerializeToString(), "opset is 6, expected at least 7"),
        (onnx.printer.to_text(block()).encode(), "is text, not an ONNX model in binary form"),
        (
            block().SerializeToString().replace(b"hidden", b"absent", 1),
            "reads the value 'hidden', which nothing defines",
        ),
        (block().SerializeToString().replace(b"hidden", b"biased"), "two of its values are named 'biased'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_content_that_is_no_usable_model(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    assert_refused(tmp_path / "model.onnx", message)


def test_a_path_that_is_no_file(tmp_path):
    assert_refused(tmp_path / "missing.onnx", "missing.onnx does not exist")
    (tmp_path / "folder").mkdir()
    assert_refused(tmp_path / "folder", "is a folder")


def test_a_file_too_large_for_protobuf(tmp_path):
    os.truncate(write(tmp_path / "model.onnx"), 2**31)
    assert_refused(tmp_path / "model.onnx", "over 2 GB")


def test_sparse_initializers_are_not_dropped(tmp_path):
    model = block()
    model.graph.sparse_initializer.add().values.name = "sparse"
    assert_refused(write(tmp_path / "model.onnx", model), "sparse initializers")


def test_graphs_nested_beyond_reading(tmp_path):
    model = block()
    graph = model.graph
    for _ in range(60):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type="GRAPH").g
        graph.name = "inner"
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert_refused(tmp_path / "model.onnx", "too deeply")


def test_external_data_that_is_missing_or_damaged(tmp_path):
    source, data = write(tmp_path / "model.onnx", data="weights"), tmp_path / "weights"
    os.truncate(data, 7000)
    assert_refused(source, "weights is truncated: 7000 bytes, expected at least 12800")
    data.write_bytes(LFS_POINTER)
    assert_refused(source, "weights is a Git LFS pointer")
    data.unlink()
    assert_refused(source, "needs the external data .*weights, which is missing")


@pytest.mark.parametrize("entries", [{"length": 8}, {"offset": -4}, {"offset": "start"}, {"offset": 2**62}])
def test_external_data_that_is_wrongly_described(tmp_path, entries):
    assert_refused(
        pointing_to(write(tmp_path / "model.onnx", data="weights"), **entries), "model.onnx|weights"
    )


@pytest.mark.parametrize("location", ["../elsewhere", "inner/../../elsewhere", "{folder}/elsewhere", "link"])
def test_external_data_outside_the_folder(tmp_path, location):
    source = write(tmp_path / "model" / "model.onnx", data="weights")
    (tmp_path / "elsewhere").write_bytes(source.with_name("weights").read_bytes())
    source.with_name("link").symlink_to("../elsewhere")
    assert_refused(pointing_to(source, location=location.format(folder=tmp_path)), "outside its own folder")


def test_the_links_of_the_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    write(blobs / "1a2b", data="model.onnx_data")
    (blobs / "model.onnx_data").rename(blobs / "3c4d")
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1a2b")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/3c4d")
    before = {blob: blob.read_bytes() for blob in blobs.iterdir()}
    for destination in (tmp_path / "fast.onnx", snapshot / "model.onnx"):
        assert convert(snapshot / "model.onnx", destination).verification.verified
        assert_computes(result(destination), block())
    assert {blob: blob.read_bytes() for blob in blobs.iterdir()} == before


def test_external_data_with_a_second_hard_link(tmp_path):
    source = write(tmp_path / "model.onnx", data="weights")
    (tmp_path / "backup").hardlink_to(tmp_path / "weights")
    weights = load(source).graph.initializers["w2"].const_value.numpy()
    assert weights.tobytes() == block().graph.initializer[1].raw_data
