"""Keeps machine code beside Python's bytecode, so that only the first process ever has to compile it.

Whoever can write there can already change the package, so the cache needs no more trust than the source.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import llvmlite

from ..jit import Program
from ..jit.targets import host_triple

_PACKAGE = Path(__file__).parents[1]
_FOLDER = _PACKAGE / "runtime" / "__pycache__"
_SOURCES = ("jit/*.py", "kernels/*.py", "runtime/**/*.py", "ops/schema.py")

_origin = hashlib.sha256(f"{llvmlite.__version__} {host_triple()}".encode())
for _source in sorted(path for pattern in _SOURCES for path in _PACKAGE.glob(pattern)):
    _origin.update(_source.read_bytes())


def object_code(name: str, write: Callable[[], Program]) -> bytes:
    """The compiled program that `write` gives. An entry that is stale, cut short or damaged is replaced."""
    path = _FOLDER / f"{name}.o"
    with suppress(OSError):
        stored = path.read_bytes()
        if stored == _sealed(name, code := stored[_origin.digest_size :]):
            return code
    code = write().object_code()
    with suppress(OSError):  # a read-only installation compiles in every process
        _FOLDER.mkdir(exist_ok=True)
        path.write_bytes(_sealed(name, code))
    return code


def _sealed(name: str, code: bytes) -> bytes:
    seal = _origin.copy()
    seal.update(name.encode() + code)
    return seal.digest() + code
