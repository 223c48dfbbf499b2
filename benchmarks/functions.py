"""The NumPy functions, forward and gradient, against PyTorch's CPU operators and NumPy's matmul.

Each case gives its float64 reference and its contenders. A gradient is judged by its first output.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import onnxnorm

from .case import NUMPY, OURS, TORCH, Calls, Case, Section, Setting, Work, normal, times
from .engines import torch_on
from .norms import EPSILON, GROUPS, grouped, standardize

Contest = tuple[np.ndarray, Calls]


def tensors(*arrays: np.ndarray) -> list:
    return [torch_on(1).from_numpy(array) for array in arrays]


def norm_gradient(dn: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The gradient of `standardize(x, -1)`."""
    dn, x = dn.astype(np.float64), x.astype(np.float64)
    n = standardize(x, -1)
    projected = dn - dn.mean(-1, keepdims=True) - n * (dn * n).mean(-1, keepdims=True)
    return projected / np.sqrt(x.var(-1, keepdims=True) + EPSILON)


def layer_norm(*shape: int) -> Contest:
    arrays = x, scale, bias = normal(*shape), normal(shape[-1]), normal(shape[-1], seed=1)
    tx, *affine = tensors(*arrays)
    return standardize(x.astype(np.float64), -1) * scale + bias, {
        TORCH: partial(torch_on(1).nn.functional.layer_norm, tx, shape[-1:], *affine),
        OURS: partial(onnxnorm.layer_norm, *arrays),
    }


def layer_norm_grad(*shape: int) -> Contest:
    arrays = dy, x, scale, _ = normal(*shape, seed=1), normal(*shape), normal(shape[-1]), normal(shape[-1])
    aten, (tdy, tx, *affine) = torch_on(1).ops.aten, tensors(*arrays)
    _, *saved = aten.native_layer_norm(tx, shape[-1:], *affine, EPSILON)
    return norm_gradient(dy * scale, x), {
        TORCH: partial(aten.native_layer_norm_backward, tdy, tx, shape[-1:], *saved, *affine, [True] * 3),
        OURS: partial(onnxnorm.layer_norm_grad, *arrays, x.mean(-1), x.var(-1)),
    }


def group_norm(*shape: int) -> Contest:
    arrays = x, scale, bias = normal(*shape), normal(shape[1]), normal(shape[1], seed=1)
    tx, *affine = tensors(*arrays)
    return grouped(x.astype(np.float64)) * scale[:, None, None] + bias[:, None, None], {
        TORCH: partial(torch_on(1).nn.functional.group_norm, tx, GROUPS, *affine),
        OURS: partial(onnxnorm.layer_norm, *arrays, group=GROUPS, channel_axis=1),
    }


def group_norm_grad(*shape: int) -> Contest:
    arrays = dy, x, scale, _ = normal(*shape, seed=1), normal(*shape), normal(shape[1]), normal(shape[1])
    aten, (tdy, tx, tscale, tbias) = torch_on(1).ops.aten, tensors(*arrays)
    sizes = shape[0], shape[1], shape[2] * shape[3], GROUPS
    _, *saved = aten.native_group_norm(tx, tscale, tbias, *sizes, EPSILON)
    sets = x.reshape(shape[0] * GROUPS, -1)
    statistics = sets.mean(-1), sets.var(-1)
    return norm_gradient((dy * scale[:, None, None]).reshape(sets.shape), sets).reshape(shape), {
        TORCH: partial(aten.native_group_norm_backward, tdy, tx, *saved, tscale, *sizes, [True] * 3),
        OURS: partial(onnxnorm.layer_norm_grad, *arrays, *statistics, group=GROUPS, channel_axis=1),
    }


def reduce_dot(*shape: int) -> Contest:
    x, y = normal(*shape), normal(*shape, seed=1)
    return (x.astype(np.float64) * y).sum(-1), {
        TORCH: partial(torch_on(1).linalg.vecdot, *tensors(x, y)),
        OURS: partial(onnxnorm.reduce_dot, x, y, axis=[-1]),
    }


def reduce_dot_grad(*shape: int) -> Contest:
    dz, x, y = normal(*shape[:-1]), normal(*shape), normal(*shape, seed=1)
    tdz, tx, ty = tensors(dz[..., None], x, y)
    return y.astype(np.float64) * dz[..., None], {
        TORCH: lambda: (ty * tdz, tx * tdz),
        OURS: partial(onnxnorm.reduce_dot_grad, dz, x, y, axis=[-1]),
    }


def xw_plus_b(m: int, k: int, n: int) -> Contest:
    x, weights, bias = normal(m, k), normal(k, n, seed=1), normal(n)

    def with_numpy() -> np.ndarray:
        y = x @ weights
        y += bias
        return y

    return x.astype(np.float64) @ weights + bias, {
        NUMPY: with_numpy,
        OURS: partial(onnxnorm.xw_plus_b, x, weights, bias),
    }


def xw_plus_b_grad(m: int, k: int, n: int) -> Contest:
    dy, x, weights = normal(m, n, seed=2), normal(m, k), normal(k, n, seed=1)
    return dy.astype(np.float64) @ weights.T, {
        NUMPY: lambda: (dy @ weights.T, x.T @ dy, dy.sum(0)),
        OURS: partial(onnxnorm.xw_plus_b_grad, dy, x, weights),
    }


Contests = dict[Callable[..., Contest], list[tuple[int, ...]]]

AGAINST_TORCH: Contests = {
    layer_norm: [(2, 8), (512, 768), (4096, 1024)],
    layer_norm_grad: [(512, 768), (4096, 1024)],
    group_norm: [(1, 320, 64, 64)],
    group_norm_grad: [(1, 320, 64, 64)],
    reduce_dot: [(512, 768), (4096, 1024)],
    reduce_dot_grad: [(512, 768), (4096, 1024)],
}
AGAINST_NUMPY: Contests = {
    xw_plus_b: [(1, 768, 768), (512, 768, 768), (1024, 1024, 2048)],
    xw_plus_b_grad: [(512, 768, 768), (1024, 1024, 2048)],
}


def prepare(contest: Callable[..., Contest], shape: tuple[int, ...], setting: Setting) -> Work:
    expected, calls = contest(*shape)
    return Work(expected, lambda threads: calls)


def cases(contests: Contests, setting: Setting) -> Iterator[Case]:
    if contests is AGAINST_NUMPY or "torch" in setting.peers:
        for contest, shapes in contests.items():
            for shape in shapes:
                yield Case(f"{contest.__name__} {times(shape)}", partial(prepare, contest, shape))


SECTIONS = (
    Section("NumPy functions against PyTorch", partial(cases, AGAINST_TORCH), (TORCH, OURS), threaded=False),
    Section("NumPy functions against matmul", partial(cases, AGAINST_NUMPY), (NUMPY, OURS), threaded=False),
)
