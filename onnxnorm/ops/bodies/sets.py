"""Which elements of a norm's input share a mean, and how Scale and Bias lie over them."""

from collections.abc import Callable, Mapping
from typing import Any

import onnx_ir as ir

from ...support.errors import OnnxNormError
from .builder import Body, Operand, from_front, rank_of, unknown_rank

Sizes = list[Operand]
"""The parts of a run-time shape."""


class SetView:
    """A view of X in which the sets are a plain reduction over some axes.

    Only ranks shape the body, and sizes are read at run time, so it stays right if the model is resized.
    """

    def __init__(self, body: Body, x: ir.Value, attributes: Mapping[str, Any]) -> None:
        self.body, self.x = body, x
        self.group: int = attributes["group"]
        if self.group < 1:
            raise OnnxNormError(f"group is {self.group}, expected at least 1")
        self.per_channel = attributes["channel_axis"] is not None
        self.channel = 1
        if self.per_channel or self.group > 1:
            (self.channel,) = from_front([attributes["channel_axis"] if self.per_channel else 1], x)
        self.axes, self.begin = _normalised_axes(x, attributes)
        if self.group > 1 and self.axes and self.channel not in self.axes and x.shape is not None:
            raise OnnxNormError(f"group cuts axis {self.channel}, expected one of the normalised {self.axes}")

        self._view_shape: Sizes = []
        self.view_axes = self.axes
        if self.begin is not None and (self.group > 1 or not self.axes):
            self._view_shape, self.view_axes = self._collapsed(self.begin), [1, 3]
        elif self.group > 1:
            self._view_shape, self.view_axes = self._split()

    @property
    def contiguous(self) -> bool:
        """Whether each set is known to be one run of X."""
        return self.begin is not None and (self.group == 1 or self.channel == self.begin)

    def instance_channels(self, scale: ir.Value, bias: ir.Value) -> int:
        """The number of channels, if each is a set with a Scale and a Bias of its own. Else 0."""
        instances = self.per_channel and self.group == 1 and self.begin == self.channel + 1 != 0
        if not instances or scale.shape is None or len(scale.shape) != 1 or bias.shape != scale.shape:
            return 0
        length, channels = scale.shape[0], None if self.x.shape is None else self.x.shape[self.channel]
        return length if isinstance(length, int) and length > 1 and length == channels else 0

    def as_instances(self, like_x: ir.Value, count: int) -> ir.Value:
        """Contiguous sets as `[any, count, set]`. Empty ones, on which onnxruntime crashes, become none."""
        assert self.begin is not None
        body, size = self.body, self._collapsed(self.begin)[-1]
        return body.Reshape(
            like_x, body.Concat([-1, count], body.Where(body.Equal(size, 0), 1, size), axis=0)
        )

    def view(self, like_x: ir.Value) -> ir.Value:
        return self.body.reshape(like_x, *self._view_shape) if self._view_shape else like_x

    def unview(self, viewed: ir.Value) -> ir.Value:
        return self.body.reshape(viewed, self.body.Shape(self.x)) if self._view_shape else viewed

    def reduce(self, kind: str, viewed: ir.Value) -> ir.Value:
        """One value for each set."""
        return self.body.reduce(kind, viewed, self.view_axes)

    def apply(self, op: Callable[..., ir.Value], like_x: ir.Value, parameter: ir.Value) -> ir.Value:
        """Combines a tensor with Scale or Bias, elementwise."""
        body = self.body
        if self._broadcasts(parameter):
            return op(like_x, parameter)
        if self.per_channel and (self.channel < 0 or self.x.shape is not None):
            after = -1 - self.channel if self.channel < 0 else rank_of(self.x, "X") - 1 - self.channel
            return op(like_x, body.Reshape(parameter, [-1] + [1] * after) if after else parameter)
        frame, laid = self._frame(parameter)
        return body.reshape(op(body.reshape(like_x, *frame), laid), body.Shape(self.x))

    def sum_onto(self, like_x: ir.Value, parameter: ir.Value | None) -> ir.Value:
        """The transpose of `apply`. With no parameter, the sum of all sets, flat."""
        body = self.body
        if parameter is None:
            return body.Reshape(self._sum_of_sets(like_x), [-1])
        total, shape = like_x, body.Shape(parameter)
        if not self._broadcasts(parameter):
            framed = body.reshape(like_x, *self._frame(parameter)[0])
            total = body.Reshape(body.reduce("Sum", framed, [0, 2]), [-1])
        if rank := rank_of(parameter, "Scale or Bias"):
            return body.reshape(body.sum_where(total, body.Equal(shape, 1), rank), shape)
        return body.reduce("Sum", total, [], keepdims=0)

    def _collapsed(self, begin: int) -> Sizes:
        """`[samples, before the channels, groups, rest]`, which needs no rank."""
        body, cut = self.body, self.channel if self.group > 1 else begin
        rest = body.Div(body.extent(self.x, cut), self.group)
        return [body.extent(self.x, 0, begin), body.extent(self.x, begin, cut), [self.group], rest]

    def _split(self) -> tuple[Sizes, list[int]]:
        """The channel axis as `[groups, channels in each]`, and where that moves the normalised axes."""
        if self.channel not in self.axes or self.axes[0] < 0 <= self.axes[-1]:
            raise unknown_rank("X")
        before, channels, after = self._around_channel()
        shape: Sizes = [before, [self.group], self.body.Div(channels, self.group), after]
        return shape, [axis + (axis >= self.channel) - (axis < 0) for axis in self.axes]

    def _around_channel(self) -> tuple[ir.Value, ir.Value, ir.Value]:
        """The shape of X before, at and after the channel axis."""
        dims, x, channel = self.body.dims, self.x, self.channel
        if channel == -1:
            return dims(x, 0, -1), dims(x, -1), dims(x, 0, 0)
        return dims(x, 0, channel), dims(x, channel, channel + 1), dims(x, channel + 1)

    def _sum_of_sets(self, like_x: ir.Value) -> ir.Value:
        if self.begin is not None:
            return self.body.reduce("Sum", self.body.reshape(like_x, *self._collapsed(self.begin)), [0, 2])
        kept = sorted(set(range(rank_of(self.x, "X") + (self.group > 1))) - set(self.view_axes))
        return self.body.reduce("Sum", self.view(like_x), kept)

    def _broadcasts(self, parameter: ir.Value) -> bool:
        """Whether NumPy's broadcasting already puts the parameter in its place."""
        if self.x.shape is None:
            along_last = len(self.axes) == 1  # on any other, a 1-D parameter would be ambiguous
        else:
            last = len(self.x.shape) - 1
            along_last = last in self.axes and self.begin in (None, last)
        if along_last and not self.per_channel and self.group == 1:
            return True
        return rank_of(parameter, "Scale or Bias") != 1 or parameter.shape == (1,)

    def _frame(self, parameter: ir.Value) -> tuple[Sizes, ir.Value]:
        """A shape for X in which a 1-D parameter is constant along axes 0 and 2, and the parameter for it."""
        body, x = self.body, self.x
        column = body.Reshape(parameter, [-1, 1])
        if self.per_channel:
            outer, channels, inner = self._around_channel()
            return [body.product(outer), channels, body.product(inner)], column
        if self.begin is None and x.shape is None:
            raise unknown_rank("X")
        if self.begin is None:
            raise OnnxNormError("the axis of a 1-D Scale or Bias is ambiguous: set channel_axis")
        if self.group > 1:
            frame = self._collapsed(self.begin)
            _, before, _, rest = frame
            return frame, body.reshape(body.Expand(parameter, body.Mul(before, rest)), before, [1], rest)
        # It spans either a whole set or the last axis, which only the sizes tell.
        spans_set = body.Equal(body.Size(parameter), body.extent(x, self.begin))
        rows = body.Where(spans_set, body.extent(x, 0, self.begin), body.extent(x, 0, -1))
        width = body.Where(spans_set, body.extent(x, self.begin), body.dims(x, -1))
        return [rows, width, [1]], column


def _normalised_axes(x: ir.Value, attributes: Mapping[str, Any]) -> tuple[list[int], int | None]:
    """The axes, none if that takes a rank which is unknown, and the first if they are the trailing ones."""
    axes, begin = attributes["axis"], attributes["begin_norm_axis"]
    end = 0 if x.shape is None else len(x.shape)
    if axes is not None and begin is not None:
        raise OnnxNormError("both axis and begin_norm_axis are set, expected at most one")
    if axes is None:
        (begin,) = from_front([(1 if attributes["group"] > 1 else -1) if begin is None else begin], x)
        return list(range(begin, end)), begin
    if not axes:
        raise OnnxNormError("axis is empty, expected at least one axis")
    axes = sorted(from_front(axes, x))
    return axes, axes[0] if axes == list(range(axes[0], end)) else None
