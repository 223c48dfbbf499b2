"""Normalisation and its gradients. Scale and Bias are the axes' first and second broadcast tensors."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from ...jit import (
    FLOAT32,
    INT64,
    Place,
    Pointer,
    Value,
    Variable,
    choose,
    lift,
    loop_while,
    maximum,
    minimum,
    select,
    stack,
    when,
)
from ..activations import ACTIVATIONS, COSTLY
from ..axes import Axes, Strides
from ..resources import Resources
from .blocks import Along, Block, Row, Site, SmallAlong, Usual, blocks, exceeds_cache
from .plan import CHUNK, Plan
from .tally import Tally, finish

MAX_ATTEMPTS = 4  # a constant set needs three to land on its value exactly


class NormJob(NamedTuple):
    """What the forward and backward passes share. Any pointer but `x` may be null."""

    axes: Axes
    x: Pointer
    scale: Pointer
    mean: Pointer
    variance: Pointer
    epsilon: Value
    center: Value | bool


class Extras(NamedTuple):
    """Whether a forward pass has each of the things that most do without."""

    residual: Value
    total: Value
    moments: Value
    past_cache: Value


class Moments(NamedTuple):
    """Per-set arrays. The mean is `shift + offset`, which holds more digits than one number would."""

    shift: Pointer
    offset: Pointer
    variance: Pointer

    @staticmethod
    def of(block: Block) -> "Moments":
        return Moments(block.per_set(), block.per_set(block.wide), block.per_set(block.wide))


class Standardiser(NamedTuple):
    """Per-set arrays that give a set mean 0 and variance 1."""

    shift: Pointer
    inv_std: Pointer
    remainder: Pointer

    def __call__(self, x: Value, at: int | Place) -> Value:
        return (x - self.shift[at]) * self.inv_std[at] - self.remainder[at]


def layer_norm(
    resources: Resources,
    norm: NormJob,
    bias: Pointer,
    residual: Pointer,
    y: Pointer,
    total: Pointer,
    activation: str,
    last_axis: bool,
    is_wanted: Callable[[Value], Value],
) -> None:
    """`is_wanted` is given the number of a set. One that is not may be left out."""
    x, scale, bias = norm.x, _or_constant(norm.scale, 1.0), _or_constant(bias, -0.0)
    wants_moments = norm.mean.present | norm.variance.present
    asked = Extras(residual.present, total.present, wants_moments, exceeds_cache(norm.axes, y))
    # Most norms have no extras. Their scale and bias lie along the rows, or else are one number a plane.
    is_plain = ~(asked.residual | asked.total | asked.moments)
    usual = [Usual(Row, Strides(1, 0, 1, lift(norm.center, INT64)), is_plain & ~asked.past_cache)]
    if x.dtype == FLOAT32 and not last_axis:
        usual += [Usual(kind, Strides(dense=1), is_plain) for kind in (Along, SmallAlong)]

    def normalise(block: Block, extras: Extras) -> None:
        def source(at: Site) -> Value:
            return choose(extras.residual, lambda: x[at] + residual[at], lambda: x[at])

        moments = Moments.of(block)
        _measure(block, source, lift(norm.center), moments)
        standardise = _standardiser(block, moments, norm.epsilon)
        for at in block.elements(once=False):
            value, gain, offset = source(at), scale[at.first], bias[at.second]
            block.anticipate(at, x, busy=activation in COSTLY)
            result = ACTIVATIONS[activation](standardise(value, at.set) * gain + offset)
            block.write(at, y, result, extras.past_cache)
            with when(extras.total):
                total[at] = value
        with when(extras.moments):
            for i in block.slots():
                moments.offset[i] += moments.shift[i].to(block.wide)
            block.save(norm.mean, moments.offset)
            block.save(norm.variance, moments.variance)

    for block in blocks(Plan(resources, norm.axes, x.arithmetic), usual):
        never = lift(False)
        past_cache = never if isinstance(block, Row) else asked.past_cache
        with when(is_wanted(lift(block.origin.result)) if isinstance(block, Along) else lift(True)):
            normalise(block, Extras(never, never, never, past_cache) if block.known else asked)


def layer_norm_grad(
    resources: Resources, norm: NormJob, dy: Pointer, dx: Pointer, dscale: Pointer, dbias: Pointer
) -> None:
    """`dscale` and `dbias` follow the axes' first and second strides, even where there is no Scale."""
    x, past_cache = norm.x, exceeds_cache(norm.axes, dx)
    of_scale, of_bias = Tally(norm.axes, "first", dscale), Tally(norm.axes, "second", dbias)
    plan = Plan(resources, norm.axes, x.arithmetic, minimum(of_scale.affordable, of_bias.affordable))
    of_scale.reserve(plan)
    of_bias.reserve(plan)

    for block in blocks(plan):
        standardise = _standardiser(block, _given_or_measured(block, norm), norm.epsilon)

        def factors(at: Site, standardise: Standardiser = standardise) -> tuple[Value, Value]:
            g = choose(norm.scale.present, lambda: dy[at] * norm.scale[at.first], lambda: dy[at])
            return g, standardise(x[at], at.set)

        mean_g, mean_gn = _gradient_means(block, factors, lift(norm.center))
        for at in block.elements():
            (g, n), upstream = factors(at), dy[at]
            block.anticipate(at, x)
            block.anticipate(at, dy)
            of_scale.add(at, upstream * n)
            of_bias.add(at, upstream)
            with when(dx.present):
                projected = g - mean_g[at.set] - n * mean_gn[at.set]
                block.write(at, dx, projected * standardise.inv_std[at.set], past_cache)
    finish(plan, of_scale, of_bias)


def _gradient_means(
    block: Block, factors: Callable[[Site], tuple[Value, Value]], center: Value
) -> tuple[Pointer, Pointer]:
    def terms(at: Site) -> tuple[Value, Value]:
        g, n = factors(at)
        return g, g * n

    sum_g, sum_gn = block.sums(2, terms)
    mean_g, mean_gn, per_element = block.per_set(), block.per_set(), 1 / block.plan.set_size.to(block.wide)
    for i in block.slots():
        mean_g[i], mean_gn[i] = select(center, sum_g[i] * per_element, 0), sum_gn[i] * per_element
    return mean_g, mean_gn


def _measure(block: Block, source: Callable[[Site], Value], center: Value, moments: Moments) -> None:
    """One pass of sums and squares, which is accurate when the shift is near the mean, as 0 usually is.

    For a set where it is not, the pass says so itself, and is repeated from the mean that it found.
    """
    shift, offset, variance = moments
    per_element = 1 / block.plan.set_size.to(block.wide)
    # Many chunks average their rounding away, so a large set can stand more cancellation.
    slack = select(block.plan.set_size > CHUNK, 8.0, 1.0).to(block.wide)
    for i in block.slots():
        shift[i] = 0

    def terms(at: Site) -> tuple[Value, Value]:
        deviation = source(at) - shift[at.set]
        return deviation, deviation * deviation

    attempts, again = Variable(0), Variable(True)
    with loop_while(lambda: again.value):
        sums, squares = block.sums(2, terms)
        attempts.value += 1
        again.value = False
        for i in block.slots():
            mean = select(center, sums[i] * per_element, 0)
            spread = squares[i] * per_element - mean * mean
            offset[i], variance[i] = mean, maximum(spread, 0)
            doubtful = ~((mean * mean < spread * slack) & (spread < inf))
            with when(doubtful.any(), rarely=True):
                cancelled = doubtful & (abs(mean) < inf) & (mean != 0)
                with when(cancelled.any() & (attempts.value < MAX_ATTEMPTS)):
                    shift[i] = shift[i].to(block.wide) + select(cancelled, mean, 0)
                    again.value = True


def _given_or_measured(block: Block, norm: NormJob) -> Moments:
    moments, center = Moments.of(block), lift(norm.center)
    for i in block.slots():
        moments.shift[i] = moments.offset[i] = moments.variance[i] = 0
    with when(~norm.variance.present | center & ~norm.mean.present):
        _measure(block, lambda at: norm.x[at], center, moments)
    with when(center & norm.mean.present):
        block.restore(norm.mean, moments.shift)
        for i in block.slots():
            moments.offset[i] = 0
    with when(norm.variance.present):
        block.restore(norm.variance, moments.variance)
    return moments


def _standardiser(block: Block, moments: Moments, epsilon: Value) -> Standardiser:
    standardiser = Standardiser(moments.shift, block.per_set(), block.per_set())
    for i in block.slots():
        deviation = (moments.variance[i] + epsilon.to(block.wide)).sqrt()
        inv_std = select(deviation == 0, 0, 1 / deviation)
        standardiser.inv_std[i], standardiser.remainder[i] = inv_std, moments.offset[i] * inv_std
    return standardiser


def _or_constant(pointer: Pointer, neutral: float) -> Pointer:
    constant = stack(pointer.dtype)
    constant[0] = neutral
    return pointer.where(pointer.present, constant)
