"""What is known about one value, and how nodes are read."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from .polynomial import Expression
from .sizes import Shape

T = TypeVar("T")

SMALL = 1 << 16
"""Constants up to this many elements are read and computed with. Larger ones are read only to be packed."""
RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"})

FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


@dataclass
class Fact:
    dtype: ir.DataType | None = None
    shape: Shape | None = None
    tensor: ir.TensorProtocol | None = None
    """The contents, if no run can change them."""
    symbolic: np.ndarray | None = None
    """The contents as `Dim`s, if they are computed from sizes."""
    filled_with: Expression | None = None
    tail: Shape | None = None
    """Where the rank is not known, the last few sizes. The value may have more axes than these, or fewer."""

    @classmethod
    def of(cls, tensor: ir.TensorProtocol) -> Fact:
        return cls(tensor.dtype, tuple(tensor.shape.numpy()), tensor)

    @property
    def sizes(self) -> Shape | None:
        """The shape or the tail, for reasoning that counts axes only from the end."""
        return self.tail if self.shape is None else self.shape

    @cached_property
    def constant(self) -> np.ndarray | None:
        if self.tensor is None or self.tensor.size > SMALL or self.dtype == ir.DataType.STRING:
            return None
        return np.array(read(self.tensor))

    @property
    def contents(self) -> np.ndarray | None:
        return self.constant if self.symbolic is None else self.symbolic

    @property
    def elements(self) -> list[Any] | None:
        return None if self.contents is None else self.contents.ravel().tolist()

    @cached_property
    def fill(self) -> Expression | None:
        """The finite number that every element is."""
        if self.contents is None or not self.contents.size:
            return self.filled_with
        first = self.contents.item(0)
        if (isinstance(first, float) and not math.isfinite(first)) or not (self.contents == first).all():
            return None
        return first


def holds(wide: ir.DataType | None, narrow: ir.DataType | None) -> bool:
    """Whether both are floating-point types, and a cast from `narrow` to `wide` loses nothing."""
    if wide not in FLOATS or narrow not in FLOATS:
        return False
    return wide == narrow or wide.itemsize > narrow.itemsize


def known(thing: T | None) -> T:
    """For what a sound model, or an earlier check, guarantees."""
    assert thing is not None
    return thing


def read(tensor: ir.TensorProtocol) -> np.ndarray:
    # An external tensor keeps its file mapped and open once read. A copy does so only while the array lives.
    return (copy.copy(tensor) if isinstance(tensor, ir.ExternalTensor) else tensor).numpy()


def op(node: ir.Node | None) -> str:
    """The operator's name, after its domain unless that is the standard one."""
    if node is None:
        return ""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def permutation(transpose: ir.Node, rank: int) -> tuple[int, ...]:
    return tuple(attribute(transpose, "perm", range(rank)[::-1]))


def reduced_axes(node: ir.Node, inputs: Sequence[Fact | None]) -> tuple[int, ...] | None:
    """The axes that a Reduce operator or a global pool runs over, in whichever way its opset gives them."""
    x, given = [*inputs, None][:2]
    if x is None or x.sizes is None or (given and given.constant is None):
        return None
    rank, axes = len(x.sizes), given.elements if given else attribute(node, "axes")
    if x.shape is None and max(axes or [0]) >= 0:
        return None
    if node.op_type.startswith("Global"):
        return tuple(range(2, rank))
    if not axes:
        return () if attribute(node, "noop_with_empty_axes") else tuple(range(rank))
    return tuple(sorted({axis % rank for axis in axes})) if all(-rank <= a < rank for a in axes) else None
