"""Where arithmetic that is the same on paper is not the same in floating point."""

import ml_dtypes
import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

WIDENED = "onnxnorm.widened"
"""Marks, in its `meta`, a value that was float16, as were the constants that it meets."""

_MODERATE = 1e12
_CANCELLATION = 16  # a sum this much smaller than a term has lost four bits


def rounding(dtype: ir.DataType) -> float:
    """How far a product of two constants of this type may be from the number meant."""
    return 2 * float(ml_dtypes.finfo(dtype.numpy()).eps)


def representable(array: np.ndarray, dtype: ir.DataType, *, exactly: bool = False) -> bool:
    """Whether storing it as `dtype` neither overflows nor loses more than ordinary rounding."""
    with np.errstate(all="ignore"):
        error = np.abs(array.astype(dtype.numpy()).astype(np.float64) - array)
        return bool((error <= (0 if exactly else rounding(dtype)) * np.abs(array)).all())


def is_moderate(factors: ArrayLike) -> bool:
    """Whether ordinary numbers times these neither overflow nor turn subnormal, so that they may be moved."""
    sizes = np.abs(np.asarray(factors))
    return bool(((sizes == 0) | ((sizes > 1 / _MODERATE) & (sizes < _MODERATE))).all())


def cancels(term: ArrayLike, total: ArrayLike) -> bool:
    """Whether a constant is mostly taken back, which rounds what it was added to, as in `x + 2**23 - 2**23`.

    Among many sums a few are small by chance, so each counts as at least as large as the typical one.
    """
    terms, sizes = np.abs(np.asarray(term)), np.abs(np.asarray(total))
    return bool(sizes.size and (terms > _CANCELLATION * np.maximum(sizes, np.median(sizes))).any())
