"""The cache never gives a stale or damaged entry, and whatever is wrong with it costs only time."""

import ctypes
import os
import re
import subprocess
import sys

import onnx
import pytest
from small_models import FEEDS, assert_computes, block, write

import onnxnorm
from onnxnorm.jit import INT64, Program, define, load
from onnxnorm.jit.targets import host_targets
from onnxnorm.runtime import code_cache
from onnxnorm.session import conversions
from onnxnorm.support import cache

posix = pytest.mark.skipif(os.name != "posix", reason="this system has no such permissions")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    onnxnorm.InferenceSession(write(tmp_path / "first.onnx"))  # so that no test compiles
    monkeypatch.setenv("ONNXNORM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def made(folder, monkeypatch):
    """Lists the conversions, which it makes in this process to save time."""
    calls = []

    def convert(request, settings, place):
        calls.append(settings)
        outcome = conversions._convert(request, settings, place / conversions.FILE_NAME)
        if isinstance(outcome, OSError):
            raise outcome
        return outcome

    monkeypatch.setattr(conversions, "_in_new_process", convert)
    monkeypatch.setattr("onnxnorm.verification.procedure.run_without_plugin", lambda *_: None)
    yield calls
    onnxnorm.disable()


def assert_runs(source, expected=None):
    session = onnxnorm.InferenceSession(source)
    assert onnxnorm.status(session).native == 3
    assert_computes(session.run(None, FEEDS)[0], expected or block())


def answer(number):
    """Runs the cached program, which returns the number that it was compiled with."""

    def write():
        with Program(host_targets()[0]) as program:
            define(lambda: number, INT64, exported_as="answer")
        return program

    return ctypes.CFUNCTYPE(ctypes.c_int64)(load(code_cache.object_code("answer", write), "answer"))()


def test_code_is_reused_until_the_release_changes(folder, monkeypatch):
    assert [answer(1), answer(2)] == [1, 1]
    monkeypatch.setattr(cache, "_release", b"another")
    assert [answer(3), answer(4)] == [3, 3]


def test_every_source_file_counts(tmp_path):
    (source := tmp_path / "kernels" / "new" / "room.py").parent.mkdir(parents=True)
    assert len({source.write_text(text) and cache.fingerprint(tmp_path) for text in "aba"}) == 2


@pytest.mark.parametrize("data", [None, "weights"])
def test_a_changed_model_is_converted_again_even_with_its_size_and_time(tmp_path, made, data):
    (other := tmp_path / "other").mkdir()
    path, _ = write(tmp_path / "model.onnx", data=data), write(other / "model.onnx", block(1), data=data)
    assert_runs(path)
    assert_runs(path)
    before = (changed := tmp_path / (data or "model.onnx")).stat()
    changed.write_bytes((other / changed.name).read_bytes())
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert changed.stat().st_size == before.st_size
    found = onnxnorm.InferenceSession(path).run(None, FEEDS)[0]
    assert_computes(found, onnx.load(path))
    assert len(made) == 2


def test_each_option_and_release_has_its_own_entry(tmp_path, made, monkeypatch):
    path = write(tmp_path / "model.onnx")
    for options in [{}, {"precision": "fast"}, {"skip_padding": True}] * 2:
        onnxnorm.enable(**options)
        onnxnorm.InferenceSession(path)
    assert made == [("full", False), ("fast", False), ("full", True)]
    onnxnorm.InferenceSession(path.read_bytes())
    assert len(made) == 3
    monkeypatch.setattr(cache, "_release", b"another")
    onnxnorm.InferenceSession(path)
    assert len(made) == 4


@pytest.mark.parametrize("name", ["record", "model.onnx"])
@pytest.mark.parametrize("damage", [lambda _: b"", lambda it: it[:-9] + bytes([it[-9] ^ 1]) + it[-8:], None])
def test_a_damaged_entry_is_replaced(tmp_path, folder, made, name, damage):
    assert_runs(path := write(tmp_path / "model.onnx"))
    [file] = folder.glob(f"converted-models/*/{name}")
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    assert_runs(path)
    assert_runs(path)
    assert len(made) == 2


def test_it_works_where_nothing_can_be_written(tmp_path, folder, made):
    folder.touch()
    assert [answer(1), answer(2)] == [1, 2]
    assert_runs(write(tmp_path / "model.onnx"))


def test_a_full_disk_is_not_remembered(tmp_path, folder, made, monkeypatch):
    def fails_in_cache(path):
        if path.is_relative_to(folder):
            raise OSError(28, "No space left on device")
        return durable(path)

    durable = onnxnorm.files.writing._durable
    monkeypatch.setattr("onnxnorm.files.writing._durable", fails_in_cache)
    assert_runs(write(tmp_path / "model.onnx"))
    assert len(made) == 2 and not list(folder.glob("converted-models/*/"))


def test_the_least_recently_used_entries_give_way(tmp_path, made, monkeypatch):
    paths = [write(tmp_path / f"{seed}.onnx", block(seed)) for seed in range(3)]
    assert_runs(paths[0])
    [entry] = cache.MODELS.entries()
    monkeypatch.setenv("ONNXNORM_CACHE_GB", str(2.5 * entry.size / 1e9))
    for seed in (1, 0, 2, 0):
        assert_runs(paths[seed], block(seed))
    assert len(made) == 3 and len(list(cache.MODELS.entries())) == 2
    monkeypatch.setenv("ONNXNORM_CACHE_GB", "0")
    assert_runs(paths[1], block(1))
    assert len(made) == 4


@posix
def test_it_is_private_and_trusts_no_folder_that_others_can_write(tmp_path, folder, made):
    assert_runs(write(tmp_path / "model.onnx"))
    assert answer(1) == 1
    assert not [path for path in (folder, *folder.rglob("*")) if path.stat().st_mode & 0o077]
    (folder / "machine-code").chmod(0o777)
    assert answer(2) == 2


def test_the_command_shows_it_and_clears_only_what_is_ours(tmp_path, folder, made):
    def entries(*options):
        output = subprocess.check_output([sys.executable, "-m", "onnxnorm", "cache", *options], text=True)
        assert output.startswith(str(folder))
        return int(re.findall(r"converted-models\W+(\d+)", output)[0])

    assert_runs(write(tmp_path / "model.onnx"))
    (mine := folder / "converted-models" / "mine").mkdir()
    assert [entries(), entries("--clear")] == [1, 0] and mine.exists()
