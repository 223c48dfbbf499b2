"""The model files that a benchmark compares."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnxruntime as ort

from ..conversion import convert
from ..converter import Report
from ..converter.dequantizing import is_quantised
from ..files import StrPath, load, save
from ..ops.graphs import all_nodes, is_random
from ..ops.schema import DOMAIN, PRECISIONS
from ..ops.skipping import blanked_outputs
from ..trials.inputs import Interface
from ..trials.processes import ProcessError, in_new_process
from ..trials.sessions import session_options
from ..verification import MismatchError
from ..verification.pieces import can_widen


@dataclass(frozen=True)
class Contender:
    label: str
    path: Path
    signature: Interface
    needs_plugin: bool
    random: bool
    quantised: bool
    zeroed: tuple[int, ...]
    """The positions of the outputs whose padded positions are 0."""

    @classmethod
    def of(cls, label: str, path: StrPath) -> "Contender":
        model = load(path)
        nodes = list(all_nodes(model))
        needs_plugin = any(node.domain == DOMAIN for node in nodes)
        zeroed = tuple(map(model.graph.outputs.index, blanked_outputs(model)))
        return cls(
            label,
            Path(path),
            Interface(model),
            needs_plugin,
            any(map(is_random, nodes)),
            any(map(is_quantised, nodes)),
            zeroed,
        )

    def options(self, threads: int) -> ort.SessionOptions:
        return session_options(threads=threads, plugin=self.needs_plugin)


def as_given(paths: Sequence[StrPath]) -> list[Contender]:
    """Labelled by file name, or by path where names repeat."""
    names = [Path(path).name for path in paths]
    labels = names if len(set(names)) == len(names) else [os.fspath(path) for path in paths]
    return [Contender.of(label, path) for label, path in zip(labels, paths, strict=True)]


def conversions(
    source: Path,
    folder: Path,
    skip_padding: bool,
    notes: list[str],
    progress: Callable[[str], None],
    precisions: Sequence[str] = PRECISIONS,
) -> list[Contender]:
    """`source` converted into `folder` at each precision that changes something."""
    contenders = []
    for precision in precisions:
        progress(f"Converting at {precision} precision")
        label = "converted" if precision == "full" else precision
        path = folder / f"{label}.onnx"
        make = partial(convert, source, path, precision, skip_padding=skip_padding)
        try:
            report = make(verify=_depends_on_verification)
        except MismatchError as error:
            notes.append(f"--precision {precision} is timed, but would be refused: {error}")
            report = make(verify=False)
        if any(it.precision == precision for it in report.replacements) or (
            precision == "full" and report.changed
        ):
            contenders.append(Contender.of(label, path))
        elif contenders:
            notes.append(f"--precision {precision} would change nothing more in this model.")
    if skip_padding and not report.skipping.zeroed:
        notes.append(f"--skip-padding does not apply: {report.skipping.obstacle}.")
    return contenders


def _depends_on_verification(report: Report) -> bool:
    return any(can_widen(it.precision, it.kind == "conv") for it in report.replacements)


def stock_int8(source: Path, folder: Path) -> Contender | None:
    """`source` with its products quantised by onnxruntime's dynamic quantiser, if that can and does."""
    path = folder / "stock-int8.onnx"
    try:
        in_new_process(_quantize, source, path)
    except ProcessError:
        return None
    return found if (found := Contender.of("stock int8", path)).quantised else None


def _quantize(source: Path, destination: Path) -> None:
    """In a process of its own, as it sets up logging. It writes beside its input, so that is a copy."""
    from onnxruntime.quantization import quantize_dynamic

    save(load(source), copy := destination.with_name("float.onnx"))
    quantize_dynamic(copy, destination, ["MatMul"], use_external_data_format=True)
