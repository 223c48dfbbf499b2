"""Inputs for a model: those that the user gives, and generated ones for the rest."""

import math
import os
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from ..files import StrPath
from ..ops.graphs import our_operator
from ..ops.schema import EMBEDDING
from ..support.errors import OnnxNormError
from .guesses import Scale, guess_size, guess_values, kind_of_dimension

GivenInputs = StrPath | Mapping[str, ArrayLike] | None

_MAX_ELEMENTS = 2**31
_KEEP_VALUES = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}


class CannotGuessError(OnnxNormError):
    """No inputs could be made on which the model runs."""


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype | None
    """None for what is not a tensor."""
    shape: tuple[int | str, ...] | None
    """An open dimension is its name, or `input[axis]` if it has none."""
    rows: int | None
    """The length of the shortest table that this input indexes."""

    @classmethod
    def of(cls, value: ir.Value) -> "Input":
        name = value.name or ""
        dtype = value.type.dtype.numpy() if isinstance(value.type, ir.TensorType) else None
        if value.shape is None:
            return cls(name, dtype, None, _table_rows(value))
        shape = tuple(_size_or_name(dim, f"{name}[{axis}]") for axis, dim in enumerate(value.shape))
        return cls(name, dtype, shape, _table_rows(value))


@dataclass(frozen=True)
class Sample:
    feeds: dict[str, np.ndarray]
    dims: dict[str, int]
    """The size of every open dimension."""
    defaults: dict[str, int]
    """Those of `dims` that the user did not choose."""
    label: str = ""
    """What it is, if it was made from another."""

    def __str__(self) -> str:
        return self.label or describe_dims(self.dims) or "the model's fixed shapes"


def describe_dims(dims: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in dims.items())


class Interface:
    """A model's inputs. It holds nothing else of the model."""

    def __init__(self, model: ir.Model) -> None:
        self.inputs = {value.name or "": Input.of(value) for value in model.graph.inputs}
        self._required = [spec for name, spec in self.inputs.items() if name not in model.graph.initializers]
        self.dims = [dim for spec in self._required for dim in spec.shape or () if isinstance(dim, str)]

    def sample(
        self,
        scale: Scale,
        given: GivenInputs = None,
        dims: Mapping[str, int] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
    ) -> Sample:
        """The same arguments give the same values. Dimensions that they leave open follow `scale`."""
        arrays, shapes, sizes = read_inputs(given), dict(shapes or {}), dict(dims or {})
        _require_known("input", [*arrays, *shapes], self.inputs)
        _require_known("open dimension", sizes, self.dims)
        if flat := [name for name, shape in shapes.items() if not np.iterable(shape)]:
            raise OnnxNormError(
                f"the shape of {flat[0]!r} must be a sequence of sizes, not {shapes[flat[0]]!r}"
            )
        for size in (*sizes.values(), *(size for shape in shapes.values() for size in shape)):
            if not isinstance(size, Integral) or size < 0:
                raise OnnxNormError(f"a size must be a whole number of at least 0, not {size!r}")

        feeds = {name: _cast(self.inputs[name], array) for name, array in arrays.items()}
        for name, shape in (*shapes.items(), *((name, array.shape) for name, array in feeds.items())):
            _bind(self.inputs[name], shape, dims or {}, sizes)
        chosen = set(sizes)
        scale = scale._replace(
            **{
                kind: size
                for name, size in sizes.items()
                if (kind := kind_of_dimension(name)) in Scale._fields
            }
        )
        random = np.random.default_rng(0)
        for spec in self._required:
            if spec.name not in feeds:
                shape = shapes[spec.name] if spec.name in shapes else _fill(spec, sizes, scale)
                feeds[spec.name] = _generate(spec, tuple(shape), scale, random)
        sizes = {name: int(sizes[name]) for name in self.dims}
        return Sample(feeds, sizes, {name: size for name, size in sizes.items() if name not in chosen})


def _size_or_name(dim: int | ir.SymbolicDim, fallback: str) -> int | str:
    if isinstance(dim, int):
        return dim if dim >= 0 else fallback
    return dim.value if dim.value and dim.value != "?" else fallback


def _table_rows(value: ir.Value) -> int | None:
    lengths, pending = list[int](), [value]
    while pending:
        for node, index in pending.pop().uses():
            if node.op_type in _KEEP_VALUES and index == 0:
                pending.append(node.outputs[0])
            elif our_operator(node) == EMBEDDING and index == 0:
                lengths += node.attributes.get_ints("weights_shape", ())[1:]
            elif node.op_type == "Gather" and index == 1 and (table := node.inputs[0]) is not None:
                shape = tensor.shape if (tensor := ir.convenience.get_const_tensor(table)) else table.shape
                if shape and node.attributes.get_int("axis", 0) == 0 and isinstance(shape[0], int):
                    lengths.append(shape[0])
    return min(lengths, default=None)


def read_inputs(given: GivenInputs) -> dict[str, np.ndarray]:
    if given is None or isinstance(given, Mapping):
        return {name: np.asarray(array) for name, array in (given or {}).items()}
    try:
        with open(given, "rb") as file:
            return dict(np.lib.npyio.NpzFile(file))
    except OSError as error:
        raise OnnxNormError(f"cannot read {os.fspath(given)}: {error.strerror}") from error
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise OnnxNormError(
            f"{os.fspath(given)} is not an .npz file of arrays; write one with numpy.savez(file, NAME=array)"
        ) from error


def _require_known(what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            listed = ", ".join(dict.fromkeys(known)) or "none"
            raise OnnxNormError(f"the model has no {what} called {name!r}; it has {listed}")


def _cast(spec: Input, array: np.ndarray) -> np.ndarray:
    """NumPy's default float64 and int64 may stand for narrower types, but floats not for integers."""
    if spec.dtype is None:
        return array
    if array.dtype.kind == "V" and array.itemsize == spec.dtype.itemsize:
        return array.view(spec.dtype)  # how an .npz file returns bfloat16
    if array.dtype.kind not in {"b": "biu", "i": "biu", "u": "biu", "O": "OSU"}.get(spec.dtype.kind, "biufV"):
        raise OnnxNormError(f"input {spec.name!r} must hold {spec.dtype}, not {array.dtype}")
    return array.astype(spec.dtype, order="C", copy=False)


def _bind(spec: Input, shape: Sequence[int], fixed: Mapping[str, int], sizes: dict[str, int]) -> None:
    """Records the sizes that `shape` gives to open dimensions. Two of one name may differ, unless `fixed`."""
    if spec.shape is None:
        return
    pairs = list(zip(spec.shape, shape, strict=False))
    wanted = [fixed.get(dim, size) if isinstance(dim, str) else dim for dim, size in pairs]
    if len(shape) != len(spec.shape) or wanted != list(shape):
        expected = "x".join(str(dim) for dim in (wanted if len(shape) == len(spec.shape) else spec.shape))
        found = "x".join(map(str, shape))
        raise OnnxNormError(f"input {spec.name!r} must have shape {expected or '()'}, not {found or '()'}")
    for dim, size in pairs:
        if isinstance(dim, str):
            sizes.setdefault(dim, size)


def _fill(spec: Input, sizes: dict[str, int], scale: Scale) -> list[int]:
    """The input's shape, with guesses for the dimensions that `sizes` lacks, which it records there."""
    if spec.shape is None:
        raise CannotGuessError(
            f"input {spec.name!r} has no declared shape; pass --shape {spec.name}=AxBxC or --inputs FILE.npz"
        )
    return [
        sizes.setdefault(dim, guess_size(spec.name, spec.shape, axis, scale)) if isinstance(dim, str) else dim
        for axis, dim in enumerate(spec.shape)
    ]


def _generate(spec: Input, shape: tuple[int, ...], scale: Scale, random: np.random.Generator) -> np.ndarray:
    if spec.dtype is None:
        raise CannotGuessError(f"input {spec.name!r} is not a tensor, so it cannot be generated")
    if math.prod(shape) > _MAX_ELEMENTS:
        raise CannotGuessError(f"input {spec.name!r} of shape {shape} is too large; pass a smaller --dim")
    return guess_values(spec.name, spec.dtype, shape, rows=spec.rows, scale=scale, random=random)
