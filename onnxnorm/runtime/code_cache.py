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
from ..support.collector import collector_paused

_PACKAGE = Path(__file__).parents[1]
_FOLDER = _PACKAGE / "runtime" / "__pycache__"


def _fingerprint(package: Path) -> "hashlib._Hash":
    """Of all the source, so that no file that shapes the code can be missing from a list."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {host_triple()}".encode())
    for source in sorted(package.rglob("*.py")):
        digest.update(source.relative_to(package).as_posix().encode() + source.read_bytes())
    return digest


_origin = _fingerprint(_PACKAGE)


def object_code(name: str, write: Callable[[], Program]) -> bytes:
    """The compiled program that `write` gives. An entry that is stale, cut short or damaged is replaced."""
    path = _FOLDER / f"{name}.o"
    with suppress(OSError):
        stored = path.read_bytes()
        if stored == _sealed(name, code := stored[_origin.digest_size :]):
            return code
    with collector_paused():  # the IR is many small objects, none of them garbage yet
        code = write().object_code()
    with suppress(OSError):  # a read-only installation compiles in every process
        _FOLDER.mkdir(exist_ok=True)
        path.write_bytes(_sealed(name, code))
    return code


def _sealed(name: str, code: bytes) -> bytes:
    seal = _origin.copy()
    seal.update(name.encode() + code)
    return seal.digest() + code
