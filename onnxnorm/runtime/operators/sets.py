"""Reads a norm's attributes: which elements share a mean, and where Scale and Bias lie."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from ...jit import FLOAT64, INT64, Value, Variable, loop, maximum, select, text, when
from ...kernels.axes import Axes, DenseAxes
from ..node import Node, Tensor
from ..shapes import Dims
from .common import axes_from, axis_mask, holds, resolve_axis


class Placement(NamedTuple):
    """How Scale or Bias covers X."""

    dims: Dims
    along: Value  # the mask of the axes of X that it changes along
    per_group: Value  # whether each group has its own part of it

    def where(self, condition: Value, otherwise: Placement) -> Placement:
        values = self.dims.values.where(condition, otherwise.dims.values)
        return Placement(
            Dims(values, select(condition, self.dims.rank, otherwise.dims.rank)),
            select(condition, self.along, otherwise.along),
            select(condition, self.per_group, otherwise.per_group),
        )


class Sets:
    def __init__(self, node: Node, dims: Dims, stretched_by: Sequence[Tensor] = ()) -> None:
        self.node, self.dims = node, dims.copy()
        self.epsilon, center = node.number("epsilon", FLOAT64), node.number("center")
        valid = (self.epsilon >= 0) & (self.epsilon < inf)
        node.require(valid, "epsilon is {}, expected a finite value of at least 0", self.epsilon)
        node.require((center == 0) | (center == 1), "center is {}, expected 0 or 1", center)
        self.center, self.group = center == 1, node.number("group")
        node.require(self.group >= 1, "group is {}, expected at least 1", self.group)
        node.require(dims.rank >= 1, "X has rank {}, expected at least 1", dims.rank)
        self.mask = self._normalised_axes()
        self.channel = self._channel_axis()
        for parameter in stretched_by:
            self._stretch(parameter)
        size, count = Variable(1), Variable(self.group)
        for axis, length in self.dims.each():
            size.value *= select(holds(self.mask, axis), length, 1)
            count.value *= select(holds(self.mask, axis), 1, length)
        self.size, self.count = size.value // self.group, count.value

    def _normalised_axes(self) -> Value:
        node, rank, listed = self.node, self.dims.rank, self.node.numbers("axis")
        mask = Variable(axes_from(select(self.group > 1, 1, rank - 1), rank))
        with when(node.has("begin_norm_axis")):
            begin = node.number("begin_norm_axis")
            node.require(
                ~node.has("axis"), "axis is {} and begin_norm_axis {}, expected only one", listed, begin
            )
            mask.value = axes_from(resolve_axis(node, "begin_norm_axis", begin, rank), rank)
        with when(node.has("axis")):
            node.require(listed.rank > 0, "axis is [], expected at least one axis")
            mask.value = axis_mask(node, listed, rank)
        return mask.value

    def _channel_axis(self) -> Value:
        node, channel = self.node, Variable(-1)
        with when(node.has("channel_axis") | (self.group > 1)):
            given = select(node.has("channel_axis"), node.number("channel_axis"), 1)
            channel.value = resolve_axis(node, "channel_axis", given, self.dims.rank)
        with when(self.group > 1):
            complaint = "group is {} and cuts axis {}, expected one of the normalised axes"
            node.require(holds(self.mask, channel.value), complaint, self.group, channel.value)
            channels = self.dims.values[channel.value]
            complaint = "group is {}, expected a divisor of the {} channels"
            node.require(channels % self.group == 0, complaint, self.group, channels)
        return channel.value

    def _stretch(self, parameter: Tensor) -> None:
        """Where X has a size of 1 and the parameter has not. `placement` says if they do not fit."""
        last, on_channels = self.dims.rank - 1, self.node.has("channel_axis")
        vector = parameter.dims.rank == 1
        with when(parameter.given & (~vector | on_channels | (self.mask == 1 << last))):
            end = select(vector & on_channels, self.channel, last) + 1
            Dims(self.dims.values, end).stretch(parameter.dims)

    def flat(self) -> Placement:
        """Laid over each set."""
        return Placement(Dims.of(self.size), self.mask, self.group == 0)

    def placement(self, tensor: Tensor) -> Placement:
        """By the first rule that applies. A tensor that is not given changes along no axis."""
        node, rank, name = self.node, self.dims.rank, text(tensor.name)
        vector, length = tensor.dims.rank == 1, tensor.dims.product()
        on_channels = vector & node.has("channel_axis")
        trailing = self.mask + (self.mask & -self.mask) == 1 << rank
        over_set = vector & ~on_channels & trailing & (length == self.size)
        along = Variable(select(over_set, self.mask, 0))
        with when(on_channels & (length != 1)):
            node.require_shape(tensor, Dims.of(self.dims.values[self.channel]))
            along.value = 1 << self.channel
        with when(tensor.given & ~on_channels & ~over_set):
            node.require(
                ~vector | (length == 1) | holds(self.mask, rank - 1) & (self.group == 1),
                "{} has shape {}, whose axis in X {} is ambiguous: set channel_axis, "
                "or give the {} elements of one set",
                name,
                tensor.dims,
                self.dims,
                self.size,
            )
            fits = Variable(tensor.dims.rank <= rank)
            for own, size in tensor.dims.each():
                axis = maximum(own + rank - tensor.dims.rank, 0)
                fits.value &= (size == 1) | (size == self.dims.values[axis])
                along.value |= (size != 1).to(INT64) << axis
            complaint = "{} has shape {}, expected one that broadcasts to X {}, or the {} elements of a set"
            node.require(fits.value, complaint, name, tensor.dims, self.dims, self.size)
        return Placement(tensor.dims, along.value, ~over_set)

    def axes(self, scale: Placement, bias: Placement) -> Axes:
        """X's axes, with the channel axis as two: the channels of a group, then the groups."""
        axes = DenseAxes()
        for depth in loop(self.dims.rank):
            axis = self.dims.rank - 1 - depth
            groups = select(axis == self.channel, self.group, 1)
            scales, biases = holds(scale.along, axis), holds(bias.along, axis)
            axes.enclose(self.dims.values[axis] // groups, ~holds(self.mask, axis), scales, biases)
            with when(groups > 1):
                axes.enclose(groups, True, scales & scale.per_group, biases & bias.per_group)
        return axes
