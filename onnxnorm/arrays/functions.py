"""The operators as NumPy functions. Their attributes are keywords."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from ..ops import schema
from ..runtime.signatures import Signature
from ..support.errors import OnnxNormError
from .calling import run

AxisLike: TypeAlias = int | Sequence[int] | None
Array: TypeAlias = np.ndarray

_ROWS_PER_PASS = 12  # whose products take as long as a norm of W


class NormAttributes(TypedDict, total=False):
    axis: AxisLike
    begin_norm_axis: int | None
    group: int
    channel_axis: int | None
    epsilon: float
    center: bool
    activation: str | None


@overload
def layer_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    **attributes: Unpack[NormAttributes],
) -> Array: ...


@overload
def layer_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    *,
    return_stats: Literal[True],
    return_sum: bool = False,
    **attributes: Unpack[NormAttributes],
) -> tuple[Array, ...]: ...


@overload
def layer_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    *,
    return_stats: bool = False,
    return_sum: bool = False,
    **attributes: Unpack[NormAttributes],
) -> Array | tuple[Array, ...]: ...


def layer_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    *,
    axis: AxisLike = None,
    begin_norm_axis: int | None = None,
    group: int = 1,
    channel_axis: int | None = None,
    epsilon: float = 1e-5,
    center: bool = True,
    activation: str | None = None,
    return_stats: bool = False,
    return_sum: bool = False,
) -> Array | tuple[Array, ...]:
    """`activation((s - mean) / sqrt(variance + epsilon) * scale + bias)`, where `s = x + residual`.

    With `return_stats` the means and variances follow it in a tuple, and with `return_sum` so does `s`.
    """
    outputs = run(
        *_alike(schema.LAYER_NORM, x, scale, bias, residual),
        ("Mean", "Variance") * (not return_stats) + ("Sum",) * (not return_sum),
        axis=_hashable(axis),
        begin_norm_axis=begin_norm_axis,
        group=group,
        channel_axis=channel_axis,
        epsilon=epsilon,
        center=center,
        activation=activation,
    )
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


def layer_norm_grad(
    dy: ArrayLike,
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    *,
    axis: AxisLike = None,
    begin_norm_axis: int | None = None,
    group: int = 1,
    channel_axis: int | None = None,
    epsilon: float = 1e-5,
    center: bool = True,
) -> tuple[Array, ...]:
    """The gradients `(dx, dscale, dbias)` of `layer_norm`. Statistics not given are computed."""
    signature, (x, dy, scale, bias) = _alike(schema.LAYER_NORM_GRAD, x, dy, scale, bias)
    statistics = _as(schema.arithmetic_dtype(signature.dtype), [_real(mean), _real(variance)])
    outputs = run(
        signature,
        [dy, x, scale, bias, *statistics],
        axis=_hashable(axis),
        begin_norm_axis=begin_norm_axis,
        group=group,
        channel_axis=channel_axis,
        epsilon=epsilon,
        center=center,
    )
    return tuple(outputs)


def xw_plus_b(
    x: ArrayLike,
    w: ArrayLike,
    b: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    *,
    activation: str | None = None,
    weights_format: int = 0,
) -> Array:
    """`activation(x @ w + b) + residual`. With `weights_format=1`, `w` is `[N, K]`."""
    if _is_transposed(w) and weights_format in (0, 1):  # `w.T` needs no copy
        w, weights_format = np.transpose(w), 1 - weights_format
    signature, arrays = _alike(schema.XW_PLUS_B, x, w, b, residual)
    return run(
        signature,
        arrays,
        unwanted=("Y2", "Y3"),
        work=_product_work(*arrays[:2]),
        activation=activation,
        weights_format=weights_format,
    )[0]


def xw_plus_b_grad(
    dy: ArrayLike, x: ArrayLike, w: ArrayLike, *, weights_format: int = 0
) -> tuple[Array, ...]:
    """The gradients `(dx, dw, db)` of `x @ w + b`."""
    signature, (x, dy, w) = _alike(schema.XW_PLUS_B_GRAD, x, dy, w)
    return tuple(run(signature, [dy, x, w], work=2 * _product_work(x, w), weights_format=weights_format))


def reduce_dot(x: ArrayLike, y: ArrayLike, axis: AxisLike = None, keepdims: bool = False) -> Array:
    """`(x * y).sum(axis, keepdims=keepdims)`."""
    return run(*_alike(schema.REDUCE_DOT, x, y), axis=_hashable(axis), keepdims=keepdims)[0]


def reduce_dot_grad(
    dz: ArrayLike, x: ArrayLike, y: ArrayLike, axis: AxisLike = None, keepdims: bool = False
) -> tuple[Array, ...]:
    """The gradients `(dx, dy)` of `reduce_dot`."""
    signature, (x, y, dz) = _alike(schema.REDUCE_DOT_GRAD, x, y, dz)
    return tuple(run(signature, [dz, x, y], work=np.size(x), axis=_hashable(axis), keepdims=keepdims))


def _alike(operator: schema.Operator, x: ArrayLike, *others: ArrayLike | None) -> tuple[Signature, list[Any]]:
    """All in the arrays' widest float type. Lists and integers follow, but count as float64 for `x`."""
    arrays = [_real(x), *map(_real, others)]
    if arrays[0] is None:
        raise OnnxNormError("x is None, expected an array")
    dtypes = {_float_name(arrays[0]) or "float64"}
    for other in others:
        if isinstance(other, np.ndarray) and (name := _float_name(other)):
            dtypes.add(name)
    dtype = dtypes.pop() if len(dtypes) == 1 else "float64" if "float64" in dtypes else "float32"
    return Signature(operator, dtype), _as(dtype, arrays)


def _product_work(x: Array | None, w: Array | None) -> int:
    rows = math.prod(x.shape[:-1]) if x is not None else 0
    return 0 if w is None else w.size * (1 + rows // _ROWS_PER_PASS)


def _float_name(array: Array) -> str | None:
    name = array.dtype.type.__name__  # so that bfloat16 needs no import of ml_dtypes, which is slow
    return name if name in schema.DTYPES else None


def _real(operand: ArrayLike | None) -> Array | None:
    if operand is None:
        return None
    array = np.asarray(operand)
    if array.dtype.kind not in "biuf" and not _float_name(array):
        raise OnnxNormError(f"an operand has dtype {array.dtype}, expected real numbers")
    return array


def _as(dtype: str, arrays: list[Array | None]) -> list[Array | None]:
    return [None if array is None else np.asarray(array, dtype, order="C") for array in arrays]


def _is_transposed(w: ArrayLike) -> bool:
    return isinstance(w, np.ndarray) and w.ndim == 2 and w.flags.f_contiguous and not w.flags.c_contiguous


def _hashable(axis: AxisLike) -> schema.Setting:
    is_listed = isinstance(axis, list | range | np.ndarray)
    return tuple(np.ravel(np.asarray(axis)).tolist()) if is_listed else cast(schema.Setting, axis)
