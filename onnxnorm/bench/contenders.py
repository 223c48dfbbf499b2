"""The model files that a benchmark compares."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnxruntime as ort

from ..conversion import convert
from ..files import StrPath, load
from ..ops.graphs import all_nodes, is_random
from ..ops.schema import DOMAIN, PRECISIONS
from ..ops.skipping import blanked_outputs
from ..trials.inputs import Interface
from ..trials.sessions import session_options


@dataclass(frozen=True)
class Contender:
    label: str
    path: Path
    signature: Interface
    needs_plugin: bool
    random: bool
    zeroed: tuple[int, ...]
    """The positions of the outputs whose padded positions are 0."""

    @classmethod
    def of(cls, label: str, path: StrPath) -> "Contender":
        model = load(path)
        nodes = list(all_nodes(model))
        needs_plugin = any(node.domain == DOMAIN for node in nodes)
        zeroed = tuple(map(model.graph.outputs.index, blanked_outputs(model)))
        return cls(label, Path(path), Interface(model), needs_plugin, any(map(is_random, nodes)), zeroed)

    def options(self, threads: int) -> ort.SessionOptions:
        return session_options(threads=threads, plugin=self.needs_plugin)


def as_given(paths: Sequence[StrPath]) -> list[Contender]:
    """Labelled by file name, or by path where names repeat."""
    names = [Path(path).name for path in paths]
    labels = names if len(set(names)) == len(names) else [os.fspath(path) for path in paths]
    return [Contender.of(label, path) for label, path in zip(labels, paths, strict=True)]


def conversions(
    source: Path, folder: Path, skip_padding: bool, notes: list[str], progress: Callable[[str], None]
) -> list[Contender]:
    """`source` converted into `folder` at each precision that changes something."""
    contenders = []
    for precision in PRECISIONS:
        progress(f"Converting at {precision} precision")
        label = "converted" if precision == "full" else precision
        path = folder / f"{label}.onnx"
        report = convert(source, path, precision=precision, skip_padding=skip_padding, verify=False)
        if any(it.precision == precision for it in report.replacements) or (
            precision == "full" and report.changed
        ):
            contenders.append(Contender.of(label, path))
        elif contenders:
            notes.append(f"--precision {precision} would change nothing more in this model.")
    if skip_padding and not report.skipping.zeroed:
        notes.append(f"--skip-padding does not apply: {report.skipping.obstacle}.")
    return contenders
