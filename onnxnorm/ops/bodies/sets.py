"""Which elements of a norm's input share a mean, and how Scale and Bias lie over them."""

from collections.abc import Callable, Mapping
from typing import Any

import onnx_ir as ir

from ...errors import OnnxNormError
from .builder import Body, from_front, rank_of


class Sets:
    """A view of X in which the sets are a plain reduction over `axes`.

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
        self._shape: list[ir.Value | list[int]] | None = None
        if self.begin is not None and (self.group > 1 or not self.axes):
            self._shape, self.axes = self._collapsed(self.begin), [1, 3]
        elif self.group > 1:
            self._shape, self.axes = self._split()

    def _collapsed(self, begin: int) -> list[ir.Value | list[int]]:
        """`[samples, before the channels, groups, rest]`, which needs no rank."""
        body, cut = self.body, self.channel if self.group > 1 else begin
        rest = body.Div(body.extent(self.x, cut), self.group)
        return [body.extent(self.x, 0, begin), body.extent(self.x, begin, cut), [self.group], rest]

    def _split(self) -> tuple[list[ir.Value | list[int]], list[int]]:
        """The channel axis as `[groups, channels in each]`, and where that moves the normalised axes."""
        body, x, channel = self.body, self.x, self.channel
        if any((axis < 0) != (channel < 0) for axis in self.axes):
            rank_of(x, "X")
        if channel not in self.axes:
            raise OnnxNormError(f"the channel axis is {channel}, expected one of {self.axes} with a group")
        onwards = body.dims(x, channel)
        width = body.Div(body.slice(onwards, [0], [1]), self.group)
        shape = [body.dims(x, 0, channel), [self.group], width, self._after_channel()]
        return shape, [axis + (axis >= channel) - (channel < 0) for axis in self.axes]  # type: ignore[return-value]

    def _after_channel(self) -> ir.Value:
        return (
            self.body.dims(self.x, self.channel + 1) if self.channel != -1 else self.body.dims(self.x, 0, 0)
        )

    def view(self, like_x: ir.Value) -> ir.Value:
        return like_x if self._shape is None else self.body.reshape(like_x, *self._shape)

    def unview(self, viewed: ir.Value) -> ir.Value:
        return viewed if self._shape is None else self.body.reshape(viewed, self.body.Shape(self.x))

    def reduce(self, kind: str, viewed: ir.Value) -> ir.Value:
        """One value for each set."""
        return self.body.reduce(kind, viewed, self.axes)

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
        if not self._broadcasts(parameter):
            total = body.reduce("Sum", body.reshape(like_x, *self._frame(parameter)[0]), [0, 2])
        elif rank := rank_of(parameter, "Scale or Bias"):
            total = body.sum_where(like_x, body.Equal(body.Shape(parameter), 1), rank)
        else:
            total = body.reduce("Sum", like_x, [])
        return body.reshape(total, body.Shape(parameter))

    def _sum_of_sets(self, like_x: ir.Value) -> ir.Value:
        if self.begin is not None:
            return self.body.reduce("Sum", self.body.reshape(like_x, *self._collapsed(self.begin)), [0, 2])
        kept = [axis for axis in range(rank_of(self.x, "X") + (self.group > 1)) if axis not in self.axes]
        return self.body.reduce("Sum", self.view(like_x), kept)

    def _broadcasts(self, parameter: ir.Value) -> bool:
        """Whether NumPy's broadcasting already puts the parameter in its place."""
        if not self.per_channel and self.group == 1 and (self.begin is None or len(self.axes) == 1):
            # Only positive axes of an unknown rank can be the trailing ones without `begin` saying so.
            if len(self.axes) == 1 or self.x.shape is not None:
                return True
        return rank_of(parameter, "Scale or Bias") != 1 or parameter.shape == (1,)

    def _frame(self, parameter: ir.Value) -> tuple[list[ir.Value | list[int]], ir.Value]:
        """A shape for X with a 1-D parameter constant along axes 0 and 2, and the parameter shaped to match."""
        body, x = self.body, self.x
        if self.per_channel:
            after = body.reduce("Prod", body.Concat([1], self._after_channel(), axis=0), [0])
            channels = body.slice(body.dims(x, self.channel), [0], [1])
            return [body.extent(x, 0, self.channel), channels, after], body.Reshape(parameter, [-1, 1])
        if self.begin is None:
            rank_of(x, "X")
            raise OnnxNormError(
                "the axis of a 1-D Scale or Bias is ambiguous, expected channel_axis to be set"
            )
        if self.group > 1:
            frame = self._collapsed(self.begin)
            return frame, body.reshape(parameter, frame[1], [1], frame[3])
        # It spans either a whole set or the last axis, which only the sizes tell.
        spans_set = body.Equal(body.Size(parameter), body.extent(x, self.begin))
        rows = body.Where(spans_set, body.extent(x, 0, self.begin), body.extent(x, 0, -1))
        width = body.Where(spans_set, body.extent(x, self.begin), body.dims(x, -1))
        return [rows, width, [1]], body.Reshape(parameter, [-1, 1])


def _normalised_axes(x: ir.Value, attributes: Mapping[str, Any]) -> tuple[list[int], int | None]:
    """The axes, empty if only the rank could list them, and the first of them if they are the trailing ones."""
    axes, begin = attributes["axis"], attributes["begin_norm_axis"]
    if axes is not None and begin is not None:
        raise OnnxNormError("both axis and begin_norm_axis are set, expected at most one")
    if axes is None:
        (begin,) = from_front([(1 if attributes["group"] > 1 else -1) if begin is None else begin], x)
        return list(range(begin, 0 if x.shape is None else len(x.shape))), begin
    if not axes:
        raise OnnxNormError("axis is empty, expected at least one axis")
    axes = sorted(from_front(axes, x))
    trailing = axes == list(range(axes[0], 0 if x.shape is None else len(x.shape)))
    return axes, axes[0] if trailing else None
