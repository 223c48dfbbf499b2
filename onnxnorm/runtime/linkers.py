"""Links object files into a shared library."""

import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from ..jit.loader import WINDOWS_IMPORTS
from ..jit.targets import host_architecture
from ..support.errors import OnnxNormError

Linker = Callable[[Path, Sequence[Path]], None]
"""Writes the library, and perhaps other files, into the folder that the objects are in."""
ZIG = (sys.executable, "-m", "ziglang")


def linker_for(architecture: str) -> Linker:
    native, triple = architecture == host_architecture(), f"{architecture}-linux-gnu"
    compiler, for_windows = "cc" if native else f"{triple}-gcc", native and sys.platform == "win32"
    if shutil.which(compiler) and not for_windows:
        return partial(link, [compiler])
    if find_spec("ziglang"):
        return (
            link_dll if for_windows else partial(link, [*ZIG, "cc", *([] if native else ["-target", triple])])
        )
    other = "" if for_windows else f"install {compiler}, or "
    raise OnnxNormError(f"no linker for {architecture}: {other}run `pip install ziglang`")


def link(compiler: Sequence[str], library: Path, objects: Sequence[Path]) -> None:
    _run(library.parent, *compiler, "-shared", "-o", library.name, *(each.name for each in objects))


def link_dll(library: Path, objects: Sequence[Path]) -> None:
    """Against Windows' own libraries. Zig's driver would first spend a minute building MinGW's."""
    options = ["-lldmingw", "-dll", "-noentry", "-export-all-symbols", "-timestamp:0", f"-out:{library}"]
    for name, (dll, export) in WINDOWS_IMPORTS.items():
        library.with_name(f"{name}.def").write_text(f"LIBRARY {dll}.dll\nEXPORTS\n{export}\n")
        _run(library.parent, *ZIG, "dlltool", "-m", "i386:x86-64", "-d", f"{name}.def", "-l", f"{name}.lib")
        options += [f"{name}.lib", *[f"-alternatename:{name}={export}"] * (name != export)]
    _run(library.parent, *ZIG, "lld-link", *options, *(each.name for each in objects))


def _run(folder: Path, *command: str | Path) -> None:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise OnnxNormError(
            f"{command[0]} could not link the library: {' '.join(result.stderr.split())[:500]}"
        )
