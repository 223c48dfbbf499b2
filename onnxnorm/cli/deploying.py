"""The commands `build-library`, `cache` and `info`."""

from typing import Annotated, Literal

from typer import Option

from ..support.errors import OnnxNormError
from ..support.text import in_bytes
from .console import progress_line, say, tabulate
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


def cache(clear: Annotated[bool, Option("--clear", help="Remove all its entries.")] = False) -> None:
    """Show the cache of converted models and machine code."""
    from ..support.cache import SHELVES, key_of, root
    from ..support.scratch import remove

    say(root())
    rows = []
    for shelf in SHELVES:
        if clear:
            shelf.trim(0)
        sizes = [entry.size for entry in shelf.entries()]
        rows.append((shelf.name, len(sizes), in_bytes(sum(sizes)), in_bytes(shelf.limit)))
    tabulate(("", "entries", "size", "limit"), rows)
    for shelf in SHELVES:
        try:
            remove(shelf.draft(key_of()))
        except OSError as error:
            say(f"{shelf.name} takes no new entries: {error}", "yellow")
    if clear and any(entries for _, entries, *_ in rows):
        raise OnnxNormError("some entries could not be removed")


def info() -> None:
    """Print the versions, the CPU target and the kernels' status."""
    from ..bench.machine import cpu_name, versions
    from ..runtime.plugin import describe

    facts = versions() | {"CPU": cpu_name()} | describe()
    width = max(map(len, facts))
    for name, value in facts.items():
        say(f"{name:{width}}  {value}")
