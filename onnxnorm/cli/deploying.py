"""The commands `build-library` and `info`."""

from typing import Annotated, Literal

from typer import Option

from .console import progress_line, say
from .options import OutputFile


def build_library(
    output: OutputFile,
    target: Annotated[
        Literal["aarch64", "x86_64"] | None, Option(help="The architecture. By default, this machine's.")
    ] = None,
) -> None:
    """Build the operators as a library that needs no Python."""
    from ..runtime.library import build_library as build

    with progress_line() as progress:
        progress("Compiling")
        build(output, target)
    say(f"Wrote {output}.")


def info() -> None:
    """Print the versions, the CPU target and the kernels' status."""
    from ..bench.machine import cpu_name, versions
    from ..runtime.plugin import describe

    facts = versions() | {"CPU": cpu_name()} | describe()
    width = max(map(len, facts))
    for name, value in facts.items():
        say(f"{name:{width}}  {value}")
