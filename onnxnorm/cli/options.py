"""The options that several commands take, and their syntax."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Option

from ..support.errors import OnnxNormError

T = TypeVar("T")

OutputFile = Annotated[Path, Option("-o", "--output", metavar="FILE", help="Where to write the result.")]
Inputs = Annotated[
    Path | None, Option(metavar="FILE.npz", help="Some or all of the model's inputs; the rest are generated.")
]
DimSizes = Annotated[
    list[str] | None, Option("--dim", metavar="NAME=N", help="The size of an open dimension. Repeatable.")
]
Shapes = Annotated[
    list[str] | None, Option("--shape", metavar="NAME=AxB", help="The shape of an input. Repeatable.")
]
Tolerance = Annotated[
    float | None,
    Option(
        metavar="ERROR", help="The relative L2 error to accept. By default it follows from the precision."
    ),
]
SkipPadding = Annotated[
    bool, Option("--skip-padding", help="Do not compute the outputs' padded positions: they become 0.")
]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]


def size(text: str) -> int:
    if not text.strip().isdecimal():
        raise OnnxNormError(f"expected a whole number of at least 0, not {text!r}")
    return int(text)


def shape(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(size, text.split("x"))) if text else ()
    except OnnxNormError:
        raise OnnxNormError(f"expected a shape such as 1x3x224x224, not {text!r}") from None


def several(parse: Callable[[str], T]) -> Callable[[str], list[T]]:
    return lambda text: [parse(item) for item in text.split(",")]


def assignments(option: str, texts: list[str] | None, parse: Callable[[str], T]) -> dict[str, T]:
    """The values of an option that is written NAME=VALUE, once for each name."""
    values = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        if not name:
            raise OnnxNormError(f"{option} takes NAME=VALUE, not {text!r}")
        if name in values:
            raise OnnxNormError(f"{option} sets {name!r} twice")
        try:
            values[name] = parse(value)
        except OnnxNormError as error:
            raise OnnxNormError(f"{option} {name}: {error}") from None
    return values
