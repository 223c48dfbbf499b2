"""The commands `convert`, `verify` and `restore`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from ..support.errors import OnnxNormError
from ..support.text import in_bytes
from . import options
from .console import complain, progress_line, say, tabulate, write_json

if TYPE_CHECKING:
    from ..conversion import Conversion
    from ..converter import Refusal
    from ..converter.report import Skipping

_NAMED = 3
Model = Annotated[Path, Argument(metavar="MODEL", help="An ONNX file.")]


def convert(
    model: Annotated[Path, Argument(metavar="MODEL", help="An ONNX file, or an exported model's folder.")],
    output: Annotated[Path, Option("-o", "--output", metavar="PATH", help="Where to write the result.")],
    precision: Annotated[
        Literal["full", "fast", "int8"],
        Option(help="fast multiplies in 16 bits, for a small error; int8 in 8, for a larger one."),
    ] = "full",
    skip_padding: options.SkipPadding = False,
    verify: Annotated[bool, Option(help="Compare the result with the original before writing it.")] = True,
    inputs: options.Inputs = None,
    dim: options.DimSizes = None,
    shape: options.Shapes = None,
    tolerance: options.Tolerance = None,
    only: Annotated[
        list[str] | None, Option(metavar="KIND|NODE,...", help="Replace only these kinds or nodes.")
    ] = None,
    skip: Annotated[
        list[str] | None, Option(metavar="KIND|NODE,...", help="Leave these as they are.")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="List what was left, and why.")] = False,
    json: options.Json = False,
) -> None:
    """Replace a model's norms, linear layers, attention and convolutions with fast operators."""
    from .. import conversion, folders
    from ..ops.outline import size_on_disk

    is_folder = model.is_dir()
    with progress_line() as progress:
        chosen = conversion.Options(
            skip_padding=skip_padding,
            inputs=inputs,
            dims=options.assignments("--dim", dim, options.size),
            shapes=options.assignments("--shape", shape, options.shape),
            tolerance=tolerance,
            only=_names(only),
            skip=_names(skip),
            progress=progress,
        )
        # Beforehand, as the result may take the source's place.
        names = folders.models_in(model) if is_folder else [Path()]
        sizes = {model / name: size_on_disk(model / name) for name in names}
        if is_folder:
            outcomes = folders.convert_folder(model, output, precision, verify, **chosen)
        else:
            outcomes = {"": conversion.convert(model, output, precision, verify, **chosen)}
    failures = {name: it for name, it in outcomes.items() if isinstance(it, OnnxNormError)}
    reports = {name: it for name, it in outcomes.items() if not isinstance(it, OnnxNormError)}
    if json:
        data = {name: it.to_dict() for name, it in reports.items()} | {
            name: {"error": str(it)} for name, it in failures.items()
        }
        write_json(data if is_folder else data[""])
    for name, report in () if json else reports.items():
        if name:
            say(name, "bold")
        _show(report, precision, skip_padding, explain)
        _show_files(output / name, sizes[model / name])
    for name, error in failures.items():
        complain(f"{name} stays as it is: {error}")
    if failures:
        raise Exit(1)


def _show(report: "Conversion", precision: str, skip_padding: bool, explain: bool) -> None:
    if report.counts:
        tabulate(("replaced", "count"), report.counts.items())
    else:
        say("Nothing was replaced.")
    for kind, what in (("linear", "linear layers"), ("conv", "convolutions")) if precision != "full" else ():
        found = Counter(each.precision for each in report.replacements if each.kind == kind)
        for narrow, bits in (("int8", 8), ("fast", 16)):
            if found[narrow] or (found and (narrow, kind) == (precision, "linear")):
                say(f"{found[narrow]} of the {found.total()} {what} multiply in {bits} bits.")
    for line in _on_skipping(report.skipping, skip_padding):
        say(line)
    if explain:
        for line in _explained(report.refusals):
            say(line)
        if not report.refusals:
            say("Nothing that looks like one of our operators was left.")
    elif report.refusals:
        say(f"Left as they are: {len(report.refusals)}. --explain says why.")
    if report.outlook:
        say(report.outlook)
    say(report.verification or "The result was not checked (--no-verify).")


def _show_files(output: Path, before: int) -> None:
    from .. import files
    from ..ops.outline import size_on_disk

    say(f"Wrote {output}: {in_bytes(size_on_disk(output))}, from {in_bytes(before)}.")
    for file in files.other_data_files(output):
        say(f"{file} belongs to an earlier result. Delete it unless you kept a copy of that.")


def verify(
    original: Annotated[Path, Argument(metavar="A", help="The reference model.")],
    converted: Annotated[Path, Argument(metavar="B", help="The model to check against it.")],
    inputs: options.Inputs = None,
    dim: options.DimSizes = None,
    shape: options.Shapes = None,
    tolerance: options.Tolerance = None,
    json: options.Json = False,
) -> None:
    """Check that two models compute the same.

    The status is 1 if they differ, and also if nothing could be compared.
    """
    from .. import verification

    with progress_line() as progress:
        outcome = verification.verify(
            original,
            converted,
            inputs=inputs,
            dims=options.assignments("--dim", dim, options.size),
            shapes=options.assignments("--shape", shape, options.shape),
            tolerance=tolerance,
            progress=progress,
        )
    if json:
        write_json(outcome.to_dict())
    else:
        say(outcome)
    if outcome.scope == "nothing":
        raise Exit(1)


def restore(model: Model, output: options.OutputFile) -> None:
    """Write a converted model back in standard operators."""
    from .. import conversion

    with progress_line() as progress:
        progress("Restoring")
        count = conversion.restore(model, output)
    say(f"Wrote {output}. Nodes written back in standard operators: {count}.")


def _on_skipping(skipping: "Skipping", asked: bool) -> Iterator[str]:
    if skipping.nodes:
        yield f"{skipping.nodes} nodes skip the rows that cannot reach an output."
    if skipping.caveat:
        yield f"Padding may not be skipped: {skipping.caveat}."
    if skipping.zeroed:
        yield f"The padded positions of {', '.join(skipping.zeroed)} are 0."
    elif asked:
        yield f"--skip-padding does not apply: {skipping.obstacle}."
    elif skipping.padded:
        yield (
            f"With --skip-padding a padded batch takes less time, and {', '.join(skipping.padded)} "
            "is 0 at the padded positions."
        )


def _explained(refusals: Sequence["Refusal"]) -> Iterator[str]:
    """One line for each reason in each branch."""
    groups = defaultdict(list)
    for refusal in refusals:
        groups[refusal.graph, refusal.kind, refusal.reason].append(refusal.node)
    for (graph, kind, reason), nodes in groups.items():
        more = f" and {len(nodes) - _NAMED} more" * (len(nodes) > _NAMED)
        where = f" in {' > '.join(graph)}" if graph else ""
        yield f"Left {', '.join(nodes[:_NAMED])}{more}{where} ({kind}): {reason}"


def _names(lists: list[str] | None) -> list[str]:
    return [name for names in lists or () for name in names.split(",")]
