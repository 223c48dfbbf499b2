"""The model files that a benchmark compares."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnxruntime as ort

from ..conversion import convert
from ..files import StrPath, load
from ..ops.graphs import all_nodes, is_random
from ..ops.schema import DOMAIN
from ..trials.inputs import Interface
from ..trials.sessions import session_options


@dataclass(frozen=True)
class Contender:
    label: str
    path: Path
    signature: Interface
    needs_plugin: bool
    random: bool

    @classmethod
    def of(cls, label: str, path: StrPath) -> "Contender":
        model = load(path)
        nodes = list(all_nodes(model))
        needs_plugin = any(node.domain == DOMAIN for node in nodes)
        return cls(label, Path(path), Interface(model), needs_plugin, any(map(is_random, nodes)))

    def options(self, threads: int) -> ort.SessionOptions:
        return session_options(threads=threads, plugin=self.needs_plugin)


def as_given(paths: Sequence[StrPath]) -> list[Contender]:
    """Labelled by file name, or by path where names repeat."""
    names = [Path(path).name for path in paths]
    labels = names if len(set(names)) == len(names) else [os.fspath(path) for path in paths]
    return [Contender.of(label, path) for label, path in zip(labels, paths, strict=True)]


def conversions(source: Path, folder: Path, progress: Callable[[str], None]) -> list[Contender]:
    """`source` converted into `folder` at each precision that changes something."""
    contenders = []
    for label, precision in (("converted", "full"), ("fast", "fast")):
        progress(f"Converting at {precision} precision")
        path = folder / f"{label}.onnx"
        report = convert(source, path, precision=precision, verify=False)
        if any(replacement.precision == precision for replacement in report.replacements):
            contenders.append(Contender.of(label, path))
    return contenders
