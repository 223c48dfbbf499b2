"""All that the commands print goes through here, as plain text: names in a model are not to be trusted."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from ..support.text import printable

_UNLIMITED = 10_000


def say(text: object = "", style: str = "", *, stderr: bool = False) -> None:
    Console(stderr=stderr).print(Text(printable(text), style), soft_wrap=True)


def complain(problem: object) -> None:
    say(f"error: {' '.join(str(problem).split())}", "red", stderr=True)


def tabulate(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column holds names and the others numbers. None is cut short to fit the terminal."""
    columns = (
        Column(Text(printable(name)), justify="right" if i else "left") for i, name in enumerate(header)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=_UNLIMITED).print(table)


def write_json(data: object, path: Path | None = None) -> None:
    """To standard output if there is no path, or it is `-`."""
    text = json.dumps(data, indent=2)
    if path is None or str(path) == "-":
        print(text)
    else:
        path.write_text(f"{text}\n")


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """Shows the current step, on a terminal only. It has no thread, which would disturb a benchmark."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda step: None
        return
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield lambda step: live.update(Text(f"{printable(step)} ...", "dim"), refresh=True)
