"""Builds all operators, for every CPU target of an architecture, into a library that needs no Python."""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from ..jit import TARGETS, Target
from ..jit.targets import host_architecture
from ..support.errors import OnnxNormError
from ..support.scratch import scratch_folder
from .library_entry import entry_program, variants_of
from .linkers import linker_for
from .operators import code_for


def build_library(destination: str | os.PathLike[str], architecture: str | None = None) -> None:
    """Writes the library whole or not at all. `architecture` is this machine's unless it is "aarch64"."""
    destination, architecture = Path(destination), architecture or host_architecture()
    # Asking an x86 CPU for its features takes an assembler, and llvmlite has only the native one.
    possible = sorted({host_architecture(), "aarch64"})
    if architecture not in possible:
        raise OnnxNormError(f"cannot build for {architecture!r} here, only for {' or '.join(possible)}")
    if destination.is_dir() or not destination.parent.is_dir():
        raise OnnxNormError(f"cannot write {destination}: expected a file name in a folder that exists")
    targets = [target for target in TARGETS.values() if target.architecture == architecture]
    linker = linker_for(architecture)
    with scratch_folder(destination.parent) as folder:
        objects = []
        for index, code in enumerate(_compile(targets)):
            objects.append(Path(folder, f"{index}.o").absolute())
            objects[-1].write_bytes(code)
        staged = Path(folder, destination.name).absolute()
        linker(staged, objects)
        staged.replace(destination)


def _compile(targets: list[Target]) -> list[bytes]:
    # Processes, because llvmlite lets one thread into LLVM at a time.
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        operators = pool.map(code_for, dict.fromkeys(variants_of(targets)))
        return [entry_program(targets).object_code(), *operators]
