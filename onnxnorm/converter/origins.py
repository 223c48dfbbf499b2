"""Whose layout an image will have when it runs. Each change between the two costs a pass over it."""

from enum import Enum, auto

import onnx_ir as ir

from ..ops.elementwise import ELEMENTWISE
from ..ops.schema import CONVOLUTION, DOMAIN, RESAMPLE
from .analysis.fact import op
from .editor import MAX_CHAIN, Editor

RESIZES = ("Resize", "Upsample")
_RESIZING = (*RESIZES, f"{DOMAIN}.{RESAMPLE.name}")
_KEEPING = (*ELEMENTWISE, *_RESIZING, "Concat", "BatchNormalization")


class Origin(Enum):
    BLOCKED = auto()
    """onnxruntime's own, which its convolutions and pools give."""
    OURS = auto()
    OTHER = auto()


_ORIGINS = {
    **dict.fromkeys(("Conv", "MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"), Origin.BLOCKED),
    f"{DOMAIN}.{CONVOLUTION.name}": Origin.OURS,
}


def origin_of(image: ir.Value, editor: Editor) -> Origin:
    """By the nearest nodes before it that do not just keep a layout, if they agree."""
    found, values = set[Origin](), {image}
    for _ in range(MAX_CHAIN):
        nodes = {value.producer() for value in values if editor.facts[value].tensor is None}
        found.update(_ORIGINS.get(op(node), Origin.OTHER) for node in nodes if op(node) not in _KEEPING)
        values = {
            value
            for node in nodes
            if node and op(node) in _KEEPING
            for value in node.inputs[: 1 if op(node) in _RESIZING else None]
            if value
        }
    return found.pop() if len(found) == 1 else Origin.OTHER
