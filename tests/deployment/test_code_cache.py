import ctypes
import hashlib

import pytest

from onnxnorm.jit import INT64, Program, define, load
from onnxnorm.jit.targets import host_targets
from onnxnorm.runtime import code_cache


@pytest.fixture
def answer(tmp_path, monkeypatch):
    """Runs the cached program, which returns the number that it was compiled with."""
    monkeypatch.setattr(code_cache, "_FOLDER", tmp_path / "cache")

    def run(number):
        def write():
            with Program(host_targets()[0]) as program:
                define(lambda: number, INT64, exported_as="answer")
            return program

        return ctypes.CFUNCTYPE(ctypes.c_int64)(load(code_cache.object_code("answer", write), "answer"))()

    return run


def test_code_is_reused_until_the_source_changes(answer, monkeypatch):
    assert [answer(1), answer(2)] == [1, 1]
    monkeypatch.setattr(code_cache, "_origin", hashlib.sha256(b"another release"))
    assert [answer(3), answer(4)] == [3, 3]


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-1], lambda data: data[:99] + b"?" + data[100:]]
)
def test_a_damaged_entry_is_replaced(answer, tmp_path, damage):
    answer(1)
    entry = tmp_path / "cache" / "answer.o"
    entry.write_bytes(damage(entry.read_bytes()))
    assert [answer(2), answer(3)] == [2, 2]


def test_it_works_where_nothing_can_be_written(answer, tmp_path):
    (tmp_path / "cache").touch()
    assert [answer(1), answer(2)] == [1, 2]


def test_every_source_file_counts(tmp_path):
    (source := tmp_path / "kernels" / "new" / "room.py").parent.mkdir(parents=True)
    digests = {source.write_text(text) and code_cache._fingerprint(tmp_path).digest() for text in "aba"}
    assert len(digests) == 2
