"""An exported model's folder is converted as a whole."""

import os
import re
import subprocess
import sys

import pytest
from small_models import assert_computes, block, op_types, result, write

import onnxnorm


@pytest.fixture
def exported(tmp_path):
    (source := tmp_path / "exported" / "onnx").mkdir(parents=True)
    write(source / "model.onnx", data="model.onnx_data")
    write(source.parent / "other.onnx", block(1))
    (source.parent / "config.json").write_text("{}")
    return source.parent


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())


def test_models_are_converted_and_the_rest_is_copied(exported, tmp_path):
    before, out = names(exported), tmp_path / "new" / "fast"
    outcomes = onnxnorm.convert_folder(exported, out, verify=False, dims={"absent": 3})
    assert list(outcomes) == ["other.onnx", "onnx/model.onnx"] and names(exported) == before
    assert [name for name in names(out) if not name.endswith(".data")] == [
        "config.json",
        "onnx/model.onnx",
        "other.onnx",
    ]
    for name, seed in (("onnx/model.onnx", 0), ("other.onnx", 1)):
        assert "XWPlusB" in op_types(out / name)
        assert_computes(result(out / name), block(seed))


def test_in_place(exported):
    onnxnorm.convert_folder(exported, exported, verify=False)
    assert "XWPlusB" in op_types(exported / "other.onnx") and (exported / "config.json").read_text() == "{}"


def test_a_model_that_fails_is_copied_with_its_data(exported, tmp_path):
    outcomes = onnxnorm.convert_folder(exported, out := tmp_path / "fast", only=["no such node"])
    assert all(isinstance(it, onnxnorm.OnnxNormError) for it in outcomes.values())
    assert names(out) == names(exported)
    assert_computes(result(out / "onnx/model.onnx"), block())


@pytest.mark.skipif(os.name != "posix", reason="this system lets only some users make links")
def test_links_into_a_download_are_followed_and_others_are_not(exported, tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    for name in ("other.onnx", "config.json"):
        (exported / name).symlink_to((exported / name).rename(blobs / name))
    (tmp_path / "secret").write_text("secret")
    (exported / "notes.txt").symlink_to(tmp_path / "secret")
    onnxnorm.convert_folder(exported, out := tmp_path / "fast", verify=False)
    assert [path.name for path in out.iterdir() if path.is_symlink()] == ["notes.txt"]
    assert (out / "config.json").read_text() == "{}" and "XWPlusB" not in op_types(blobs / "other.onnx")


@pytest.mark.skipif(os.name != "posix", reason="this system lets only some users make links")
def test_a_link_is_not_followed_for_being_named_like_a_model(exported, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    for name in ("named.onnx", "notes.txt"):
        (exported / name).symlink_to(tmp_path / "private.txt")
    onnxnorm.convert_folder(exported, out := tmp_path / "fast", verify=False)
    assert (out / "named.onnx").is_symlink() and (out / "notes.txt").is_symlink()


@pytest.mark.parametrize(
    ("source", "destination", "message"),
    [
        (".", "onnx/fast", "lies inside"),
        ("onnx", "config.json", "it is a file"),
        ("../empty", "fast", "no .onnx file"),
    ],
)
def test_what_is_refused(exported, source, destination, message):
    (exported.parent / "empty").mkdir()
    with pytest.raises(onnxnorm.OnnxNormError, match=message):
        onnxnorm.convert_folder(exported / source, exported / destination)


def test_the_command_gives_each_models_sizes_and_fails_if_one_stays(exported, tmp_path):
    (exported / "broken.onnx").write_text("not a model")
    command = [sys.executable, "-m", "onnxnorm", "convert", exported, "-o", tmp_path / "fast", "--no-verify"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert len(re.findall(r"onnx: [\d.]+ kB, from [\d.]+ kB", ran.stdout)) == 2
    assert ran.returncode == 1 and "broken.onnx stays as it is" in ran.stderr
    assert (tmp_path / "fast/broken.onnx").read_text() == "not a model"
