"""The operators in plain float64 NumPy.

Inputs come in the operator's order with None for an absent one, and each function returns all its outputs.
"""

import math
from itertools import zip_longest

import numpy as np

_erfc = np.vectorize(math.erfc, otypes=[np.float64])

ACTIVATIONS = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * _erfc(-x / math.sqrt(2)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "quick_gelu": lambda x: x / (1 + np.exp(-1.702 * x)),
}


def wide(array):
    return np.asarray(array).astype(np.float64)


class Sets:
    """The flat position in X of every element of every set: `members[set, element]`."""

    def __init__(self, shape, axis=None, begin_norm_axis=None, group=1, channel_axis=None):
        rank = len(shape)
        if axis is None:
            begin = (1 if group > 1 else -1) if begin_norm_axis is None else begin_norm_axis
            axis = range(begin % rank, rank)
        axes = sorted(int(each) % rank for each in np.atleast_1d(axis))
        self.shape, self.channel_axis = shape, channel_axis
        self.trailing = axes == list(range(axes[0], rank))
        if group > 1:
            cut = 1 if channel_axis is None else channel_axis % rank
            shape = (*shape[:cut], group, shape[cut] // group, *shape[cut + 1 :])
            axes = [each + (each >= cut) for each in axes]
        kept = [each for each in range(len(shape)) if each not in axes]
        count, self.size = (math.prod(shape[each] for each in part) for part in (kept, axes))
        positions = np.arange(math.prod(shape)).reshape(shape)
        self.members = positions.transpose(kept + axes).reshape(count, self.size)

    def gather(self, like_x):
        return like_x.ravel()[self.members]

    def scatter(self, rows):
        flat = np.empty(self.members.size, rows.dtype)
        flat[self.members] = rows
        return flat.reshape(self.shape)

    def mean(self, rows):
        return rows.sum(axis=1, keepdims=True) / max(self.size, 1)

    def spread(self, parameter):
        """Scale or Bias with one value for each element, by the first of the three rules that applies."""
        if parameter.ndim == 1 and self.channel_axis is not None:
            after = len(self.shape) - 1 - self.channel_axis % len(self.shape)
            parameter = parameter.reshape(len(parameter), *[1] * after)
        elif parameter.ndim == 1 and self.trailing and len(parameter) == self.size:
            return np.broadcast_to(parameter, self.members.shape)
        return self.gather(np.broadcast_to(parameter, self.shape))

    def sum_onto(self, rows, parameter):
        if parameter is None:
            return rows.sum(axis=0)
        shape = np.shape(parameter)
        owners = self.spread(np.arange(math.prod(shape)).reshape(shape))
        return wide(np.bincount(owners.ravel(), rows.ravel(), math.prod(shape))).reshape(shape)


def _statistics(sets, rows, center):
    # Measured from the first element, a constant set has exactly its value as the mean.
    first = rows[:, :1].sum(axis=1, keepdims=True)
    mean = first + sets.mean(rows - first) if center else np.zeros_like(first)
    return mean, sets.mean((rows - mean) ** 2)


def _over_root(rows, variance, epsilon):
    root = np.sqrt(variance + (1e-5 if epsilon is None else float(np.float32(epsilon))))  # as ONNX stores it
    return np.where(root == 0, 0, rows / root)


@np.errstate(all="ignore")
def layer_norm(
    x, scale=None, bias=None, residual=None, *, epsilon=None, center=1, activation="none", **layout
):
    total = wide(x) if residual is None else wide(x) + wide(residual)
    sets = Sets(total.shape, **layout)
    rows = sets.gather(total)
    mean, variance = _statistics(sets, rows, center)
    y = _over_root(rows - mean, variance, epsilon)
    if scale is not None:
        y = y * sets.spread(wide(scale))
    if bias is not None:
        y = y + sets.spread(wide(bias))
    return sets.scatter(ACTIVATIONS[activation](y)), mean.ravel(), variance.ravel(), total


@np.errstate(all="ignore")
def layer_norm_grad(
    dy, x, scale=None, bias=None, mean=None, variance=None, *, epsilon=None, center=1, **layout
):
    sets = Sets(np.shape(x), **layout)
    dy, rows = sets.gather(wide(dy)), sets.gather(wide(x))
    own_mean, own_variance = _statistics(sets, rows, center)
    mean = own_mean if mean is None or not center else wide(mean).reshape(own_mean.shape)
    variance = own_variance if variance is None else wide(variance).reshape(own_mean.shape)
    normalised = _over_root(rows - mean, variance, epsilon)
    g = dy if scale is None else dy * sets.spread(wide(scale))
    dx = g - (sets.mean(g) if center else 0) - normalised * sets.mean(g * normalised)
    return (
        sets.scatter(_over_root(dx, variance, epsilon)),
        sets.sum_onto(dy * normalised, bias if scale is None else scale),
        sets.sum_onto(dy, scale if bias is None else bias),
    )


def rotation(depth):
    """Two rows mix if they are in one piece: a block of 256, or a power of two of the rest."""
    row, column = np.indices((depth, depth))
    size = np.minimum(256, 2 ** np.floor(np.log2(row ^ depth)).astype(int))
    odd = np.bitwise_count(row & column & size - 1).astype(int) % 2
    return np.where(row // size == column // size, 1.0 - 2 * odd, 0)


def weights(w, w_scale=None, x_scale=None, weights_format=0, weights_shape=None):
    """`[K, N]`, element by element as the manual defines each format."""
    if weights_format < 2:
        return wide(w).T if weights_format else wide(w)
    if weights_format == 7:
        k, n = np.indices((len(x_scale), weights_shape[1]))
        stored = wide(w)[n // 16, k // 4, n % 16, k % 4] * w_scale[n // 16, k // 256 * 2, n % 16]
        return (wide(x_scale)[:, None] * (rotation(len(x_scale)) @ stored))[: weights_shape[0]]
    k, n = np.indices(weights_shape)
    if w.dtype != np.int16:
        return wide(w)[n // 16, k, n % 16] * (1 if w_scale is None else wide(w_scale))
    rounded = wide(w)[n // 16, k // 2, n % 16, k % 2] * w_scale[n // 16, k // 256, n % 16]
    return rounded if x_scale is None else rounded * x_scale[k]


def embedding(indices, *stored, **layout):
    return (weights(*stored, **layout).T[indices],)


@np.errstate(all="ignore")
def xw_plus_b(x, w, b=None, residual=None, *scales, activation="none", split=None, gated=0, **layout):
    layout.pop("revision", None)
    y = wide(x) @ weights(w, *scales, **layout) + (0 if b is None else wide(b))
    if split:
        return tuple(np.split(ACTIVATIONS[activation](y), np.cumsum(split)[:-1], -1))
    y, factor = np.split(y, 2, -1) if gated else (y, 1)
    y = ACTIVATIONS[activation](y) * factor
    return (y if residual is None else y + wide(residual),)


@np.errstate(all="ignore")
def convolution(x, w, b=None, residual=None, *rest, kernel_shape, weights_format, weights_shape, **given):
    if given.pop("y_channels_last", 0):
        given |= {
            "kernel_shape": kernel_shape,
            "weights_format": weights_format,
            "weights_shape": weights_shape,
        }
        residual = None if residual is None else np.moveaxis(residual, -1, 1)
        return (np.moveaxis(convolution(x, w, b, residual, *rest, **given)[0], 1, -1),)
    rank, x = len(kernel_shape), wide(np.moveaxis(x, -1, 1) if given.get("x_channels_last") else x)
    strides, dilations = (given.get(name) or [1] * rank for name in ("strides", "dilations"))
    starts, ends = np.reshape(given.get("pads") or [0] * 2 * rank, (2, rank))
    w = weights(w, *rest[:2], weights_format=weights_format, weights_shape=weights_shape).reshape(
        *kernel_shape, x.shape[1], -1
    )
    reach, every = (np.array(kernel_shape) - 1) * dilations, (slice(None),) * 2

    def activated(values, name, slope):
        return (
            np.where(values < 0, values * slope, values)
            if name == "leaky_relu"
            else ACTIVATIONS[name](values)
        )

    def places(tap, counts):
        firsts = np.multiply(tap, dilations)
        return (
            *every,
            *(
                slice(at, at + (n - 1) * step + 1, step)
                for at, n, step in zip(firsts, counts, strides, strict=True)
            ),
        )

    def mixed(values, tap):
        return np.moveaxis(np.tensordot(values, w[tap], (1, 0)), -1, 1)

    frequency, gain, factor, shift = (
        idle if it is None else wide(it).reshape(-1, *[1] * rank)
        for it, idle in zip_longest(rest[2:], (0, 0, 1, 0))
    )
    x = activated(x * factor + shift, given.get("before", "none"), given.get("before_slope", 0))
    x = x + gain * np.sin(frequency * x) ** 2
    if given.get("transposed"):
        sizes = (np.array(x.shape[2:]) - 1) * strides + reach + 1 + (given.get("output_padding") or 0)
        y = np.zeros((len(x), w.shape[-1], *sizes))
        for tap in np.ndindex(*kernel_shape):
            y[places(tap, x.shape[2:])] += mixed(x, tap)
        y = y[(*every, *map(slice, starts, sizes - ends))]
    else:
        x = np.pad(x, [(0, 0), (0, 0), *zip(starts, ends, strict=True)])
        y = sum(
            mixed(x[places(tap, (x.shape[2:] - reach - 1) // strides + 1)], tap)
            for tap in np.ndindex(*kernel_shape)
        )
    y, added = (
        y + (0 if b is None else wide(b).reshape(-1, *[1] * rank)),
        0 if residual is None else wide(residual),
    )
    first = given.get("residual_first", 0)
    return (
        activated(y + added * first, given.get("activation", "none"), given.get("slope", 0))
        + added * (1 - first),
    )


def xw_plus_b_grad(dy, x, w, *, weights_format=0):
    dy, x, w = wide(dy), wide(x), wide(w)
    leading = tuple(range(x.ndim - 1))
    dw = np.tensordot(x, dy, (leading, leading))
    dx, dw = (dy @ w, dw.T) if weights_format == 1 else (dy @ w.T, dw)
    return dx, dw, dy.sum(axis=leading)


def _summed_axes(axes, axis):
    chosen = axis if axes is None else axes
    return None if chosen is None else tuple(int(each) for each in np.ravel(chosen)) or None


@np.errstate(all="ignore")
def reduce_dot(x, y, axes=None, *, axis=None, keepdims=0):
    return (np.asarray(np.sum(wide(x) * wide(y), _summed_axes(axes, axis), keepdims=bool(keepdims))),)


@np.errstate(all="ignore")
def reduce_dot_grad(dz, x, y, axes=None, *, axis=None, keepdims=0):
    dz, x, y = wide(dz), wide(x), wide(y)
    dz = dz.reshape(() if dz.size == 1 else x.sum(_summed_axes(axes, axis), keepdims=True).shape)
    return np.asarray(y * dz), np.asarray(x * dz)


@np.errstate(all="ignore")
def attention(q, k, v, mask=None, bias=None, keep=None, fill=None, *, head_axes=None, group=1, **given):
    swaps = [axis == 2 for axis in head_axes or (1,) * 4]
    q, k, v = (
        wide(it).swapaxes(1, 2) if swap else wide(it) for it, swap in zip((q, k, v), swaps, strict=False)
    )
    scores = q @ k.repeat(group, -3).swapaxes(-1, -2) * (given.get("scale") or 1)
    scores = cap * np.tanh(scores / cap) if (cap := given.get("softcap")) else scores
    scores = scores + (0 if bias is None else wide(bias))
    scores = (scores if keep is None else np.where(keep, scores, fill)) + (0 if mask is None else wide(mask))
    scores = scores if given.get("floor") is None else np.maximum(scores, given["floor"])
    highest = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - highest)
    weights /= weights.sum(-1, keepdims=True)
    weights = np.where(highest <= np.finfo("f").min, 0, weights) if given.get("masked_to_zero") else weights
    y = (np.nan_to_num(weights) if given.get("nan_to_zero") else weights) @ v.repeat(group, -3)
    return (y.swapaxes(1, 2) if swaps[3] else y,)


def rotary(x, cos, sin, *, interleaved=0, transposed=0):
    x, features = wide(x).swapaxes(1, 2) if transposed else wide(x), np.arange(x.shape[-1])
    partners = features ^ 1 if interleaved else np.roll(features, len(features) // 2)
    return (x * cos + x[..., partners] * np.sign(features - partners) * sin,)


def resample(x, sizes=None, *, scales=None, coordinates="half_pixel", nearest=0, **given):
    y = wide(np.moveaxis(x, -1, 1) if given.get("x_channels_last") else x)
    for axis in (2, 3):
        size = y.shape[axis]
        length = size * scales[axis - 2] if sizes is None else int(sizes[axis])
        # The places are float32, as onnxruntime has them.
        outputs, scale = np.arange(length, dtype="f"), np.float32(length) / np.float32(size)
        places = {
            "half_pixel": (outputs + 0.5) / scale - 0.5,
            "pytorch_half_pixel": ((outputs + 0.5) / scale - 0.5) * (length > 1),
            "align_corners": outputs * (size - 1) / max(length - 1, 1),
            "asymmetric": outputs / scale,
        }[coordinates].clip(0, size - 1)
        distances = abs(wide(np.floor(places) if nearest else places)[:, None] - np.arange(size))
        y = np.moveaxis(np.tensordot(np.maximum(1 - distances, 0), y, (1, axis)), 0, axis)
    return (np.moveaxis(y, 1, -1) if given.get("y_channels_last") else y,)


BY_OPERATOR = {
    "Resample": resample,
    "Convolution": convolution,
    "Attention": attention,
    "Embedding": embedding,
    "Rotary": rotary,
    "LayerNorm": layer_norm,
    "LayerNormGrad": layer_norm_grad,
    "XWPlusB": xw_plus_b,
    "XWPlusBGrad": xw_plus_b_grad,
    "ReduceDot": reduce_dot,
    "ReduceDotGrad": reduce_dot_grad,
}
