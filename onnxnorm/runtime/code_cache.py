"""Keeps machine code, so that only the first process ever has to compile it."""

from collections.abc import Callable
from contextlib import suppress

import llvmlite

from ..jit import Program
from ..jit.targets import host_triple
from ..support.cache import CODE, key_of
from ..support.collector import collector_paused
from ..support.scratch import remove


def object_code(name: str, write: Callable[[], Program]) -> bytes:
    """The compiled program that `write` gives."""
    key = key_of(name, llvmlite.__version__, host_triple())
    if found := CODE.find(key):
        return found[0]
    with collector_paused():  # the IR is many small objects, none of them garbage yet
        code = write().object_code()
    with suppress(OSError):
        CODE.keep(key, code, draft := CODE.draft(key))
        remove(draft)
    return code
