"""The contents of an output: small constants, arithmetic on sizes, and tensors filled with one number."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from .fact import RESHAPES, SMALL, Fact, attribute, op, permutation, reduced_axes
from .polynomial import Expression, Polynomial, inverse, terms
from .shapes import slices
from .sizes import Dim, count, expanded, floor_quotient, is_size, is_static, unknown

_MAX_SYMBOLIC = 64
_MAX_TERMS = 8
_INDEX_TYPES = (ir.DataType.INT32, ir.DataType.INT64)
_RING: dict[str, Any] = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Neg": operator.neg}


def with_contents(node: ir.Node, inputs: Sequence[Fact | None], result: Fact) -> Fact:
    """`result`, the type and shape of the node's only output, and whatever is known of its elements."""
    if result.dtype is None or result.shape is None:
        return result
    if is_static(result.shape) and count(result.shape) <= SMALL:
        array = _evaluate(node, inputs, result)
        if array is not None and not _is_symbolic(array):
            return Fact.of(ir.Tensor(array.astype(result.dtype.numpy()), result.dtype))
        if result.dtype in _INDEX_TYPES and count(result.shape) <= _MAX_SYMBOLIC:
            # Naming the unknown elements keeps the known ones that they are later joined with.
            numbers = [None] * count(result.shape) if array is None else array.ravel().tolist()
            numbers = [n if _is_manageable(n) else unknown(signed=True) for n in numbers]
            return replace(result, symbolic=np.array(numbers, object).reshape(result.shape))
    fill = _fill(node, inputs, result.dtype)
    return replace(result, filled_with=fill) if _is_manageable(fill) else result


def _is_symbolic(array: np.ndarray) -> bool:
    return array.dtype == object and any(n is None or isinstance(n, Polynomial) for n in array.flat)


def _is_manageable(number: Expression | None) -> bool:
    """Repeated arithmetic must not grow an expression without bound."""
    parts = {} if number is None else terms(number)
    small = all(len(monomial) <= _MAX_TERMS and abs(c) < 2**63 for monomial, c in parts.items())
    return number is not None and len(parts) <= _MAX_TERMS and small


def _evaluate(node: ir.Node, inputs: Sequence[Any], result: Any) -> np.ndarray | None:
    name, x = op(node), inputs[0] if inputs else None
    if name in ("Shape", "Size") and x and x.shape is not None:
        dims = x.shape[attribute(node, "start") : attribute(node, "end")]
        return np.array([expanded(dim) for dim in dims] if name == "Shape" else count(dims), object)
    if name == "CastLike":
        name, inputs = "Cast", inputs[:1]
    if (
        name == "Where"
        and inputs[1].symbolic is not None
        and np.array_equal(inputs[1].symbolic, inputs[2].symbolic)
    ):
        name, inputs = "Expand", inputs[1:2]
    if name not in _OPERATIONS or any(fact and fact.contents is None for fact in inputs):
        return None
    arrays = [fact and fact.contents for fact in inputs]
    if any(fact and fact.symbolic is not None for fact in inputs):
        if name not in _ON_SYMBOLS or (name == "Cast" and result.dtype not in _INDEX_TYPES):
            return None
        arrays = [array if array is None else array.astype(object) for array in arrays]
    with np.errstate(all="ignore"):
        array = _OPERATIONS[name](node, inputs, *arrays)
    if array is None:
        return None
    return np.reshape(array, result.shape) if name in RESHAPES else np.broadcast_to(array, result.shape)


def _divide_integers(a: Dim, b: Dim) -> Dim | None:
    if not is_size(a) or not is_size(b) or b == 0:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    return floor_quotient(a, b)


def _divide(node: ir.Node, inputs: Any, a: np.ndarray, b: np.ndarray) -> Any:
    if inputs[0].dtype.is_floating_point():
        return a / b
    return np.frompyfunc(_divide_integers, 2, 1)(a.astype(object), b.astype(object))


def _are_equal(a: Dim, b: Dim) -> bool | None:
    if a == b or not isinstance(a - b, Polynomial):
        return a == b
    return False if is_size(a - b - 1) or is_size(b - a - 1) else None


def _equal(node: ir.Node, inputs: Any, a: np.ndarray, b: np.ndarray) -> Any:
    return np.frompyfunc(_are_equal, 2, 1)(a, b) if a.dtype == object else a == b


def _slice(node: ir.Node, inputs: Any, x: np.ndarray, *_: Any) -> Any:
    index = [slice(None)] * x.ndim
    for axis, start, end, step in slices(node, *inputs[1:]) or ():
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def _reduce_prod(node: ir.Node, inputs: Any, x: np.ndarray, *_: Any) -> Any:
    axes = reduced_axes(node, inputs)
    if axes is None:
        return None
    return np.prod(x, axes, keepdims=True) if attribute(node, "keepdims", 1) else np.prod(x, axes)


def _gather(node: ir.Node, inputs: Any, x: np.ndarray, _: Any) -> Any:
    indices = inputs[1].constant
    return None if indices is None else np.take(x, indices, attribute(node, "axis", 0))


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda node, inputs, *arrays: function(*arrays)


_ON_SYMBOLS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys((*RESHAPES, "Cast", "Expand"), _plain(lambda x, *_: x)),
    **{name: _plain(function) for name, function in _RING.items()},
    "Concat": lambda node, inputs, *arrays: np.concatenate(arrays, attribute(node, "axis")),
    "Div": _divide,
    "Equal": _equal,
    "Gather": _gather,
    "ReduceProd": _reduce_prod,
    "Slice": _slice,
    "Transpose": lambda node, inputs, x: x.transpose(permutation(node, x.ndim)),
    "Where": _plain(np.where),
}
_OPERATIONS = {
    **_ON_SYMBOLS,
    "ConstantOfShape": lambda node, *_: _value_of_constant_of_shape(node),
    "Greater": _plain(np.greater),
    "Less": _plain(np.less),
    "Mod": lambda node, inputs, a, b: (np.fmod if attribute(node, "fmod") else np.mod)(a, b),
    "Not": _plain(np.logical_not),
    "Pow": _plain(np.power),
    "Range": _plain(np.arange),
    "Reciprocal": _plain(np.reciprocal),
    "Sqrt": _plain(np.sqrt),
}


def _value_of_constant_of_shape(node: ir.Node) -> Any:
    return attribute(node, "value").numpy().item() if "value" in node.attributes else 0.0


def _fill(node: ir.Node, inputs: Sequence[Any], dtype: ir.DataType) -> Expression | None:
    name = op(node)
    if name == "ConstantOfShape":
        return _value_of_constant_of_shape(node)
    if name == "Equal" and all(isinstance(fact.fill, int | float) for fact in inputs):
        return inputs[0].fill == inputs[1].fill
    if name not in (*_RING, *RESHAPES, "Div", "Expand", "Transpose", "Cast", "CastLike", "ReduceSum"):
        return None
    first = inputs[0].fill
    if first is None or not dtype.is_floating_point():
        return None
    if name in _RING or name == "Div":
        last = inputs[-1].fill
        if name == "Div" and last is not None:
            name, last = "Mul", inverse(last)
        return None if last is None else _RING[name](*[first, last][: len(inputs)])
    if name == "ReduceSum":
        axes = reduced_axes(node, inputs)
        return None if axes is None else first * count(inputs[0].shape[axis] for axis in axes)
    return first if isinstance(first, Polynomial) else float(dtype.numpy().type(first))
