"""What ONNX's reference evaluator lacks, or computes in float32 whatever it is given."""

import math
from collections.abc import Callable

import numpy as np
from numpy import ndarray as Array
from onnx.reference.op_run import OpRun

Evaluator = Callable[..., tuple[Array, ...]]

EXACT_OPERATORS: list[type[OpRun]] = []


def _operator(*names: str) -> Callable[[Evaluator], Evaluator]:
    def register(formula: Evaluator) -> Evaluator:
        def run(self: OpRun, *inputs: Array, **attributes: object) -> tuple[Array, ...]:
            return formula(*inputs, **attributes)[: len(self.onnx_node.output)]

        for domain, _, name in (each.rpartition(".") for each in names):
            EXACT_OPERATORS.append(type(name, (OpRun,), {"op_domain": domain, "_run": run}))
        return formula

    return register


def _normalised(x: Array, begin: int, epsilon: float, centred: bool = True) -> tuple[Array, Array, Array]:
    """With the mean and the inverse deviation."""
    axes = tuple(range(x.ndim)[begin:])
    mean = x.mean(axes, keepdims=True) * centred
    inverse = 1 / np.sqrt(np.square(x - mean).mean(axes, keepdims=True) + epsilon)
    return (x - mean) * inverse, mean, inverse


def _sum(x: Array, *others: Array | None) -> Array:
    return sum((each for each in others if each is not None), x)


def _over_set(parameter: Array, x: Array, axis: int) -> Array:
    return parameter.reshape(x.shape[axis:]) if parameter.size == math.prod(x.shape[axis:]) else parameter


@_operator("LayerNormalization")
def _layer_norm(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int = -1, epsilon: float = 1e-5, **_: object
) -> tuple[Array, ...]:
    y, *statistics = _normalised(x, axis, epsilon)
    return y * _over_set(scale, x, axis) + (0 if bias is None else _over_set(bias, x, axis)), *statistics


@_operator("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_norm(x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, **_: object) -> tuple[Array]:
    return (_normalised(x, axis, epsilon, centred=False)[0] * _over_set(scale, x, axis),)


@_operator("com.microsoft.SkipLayerNormalization")
def _skip_norm(
    x: Array, skip: Array, scale: Array, bias: Array | None = None, *addend: Array, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    total = _sum(x, skip, *addend)
    return *_layer_norm(total, scale, bias, epsilon=epsilon), total


@_operator("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_rms_norm(
    x: Array, skip: Array, scale: Array, *addend: Array, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    y, *statistics = _normalised(total := _sum(x, skip, *addend), -1, epsilon, centred=False)
    return y * scale, *statistics, total


@_operator("GroupNormalization")
def _group_norm(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5, **_: object
) -> tuple[Array]:
    y = _normalised(x.reshape(len(x), num_groups, -1), 2, epsilon)[0].reshape(len(x), len(scale), -1)
    return ((y * scale[:, None] + bias[:, None]).reshape(x.shape),)


@_operator("com.microsoft.GroupNorm")
def _gpu_group_norm(
    x: Array, *parameters: Array, groups: int, activation: int, channels_last: int = 1, epsilon: float = 1e-5
) -> tuple[Array]:
    channels = -1 if channels_last else 1
    (y,) = _group_norm(np.moveaxis(x, channels, 1), *parameters, num_groups=groups, epsilon=epsilon)
    return (np.moveaxis(y / (1 + np.exp(-y)) if activation else y, 1, channels),)


@_operator("RoundedAdd")
def _add(a: Array, b: Array) -> tuple[Array]:
    total = np.asarray(a + b)
    return (total.astype(np.float32).astype(total.dtype) if total.dtype == np.float64 else total,)


@_operator("RoundedSub")
def _subtract(a: Array, b: Array) -> tuple[Array, ...]:
    return _add(a, -b)
