"""The operators' inputs, outputs and attributes. Converted models store these names, orders and defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple

DOMAIN = "ai.onnx.contrib"
DOMAIN_VERSION = 1
REVISION = 1
MAX_RANK = 32
OLDEST_OPSET = 9
OLDEST_BFLOAT16_OPSET = 13

DTYPES = ("float32", "float64", "float16", "bfloat16")
ACTIVATIONS = ("none", "relu", "gelu", "gelu_tanh", "silu")

PANEL = 16
"""Columns of W that the packed layouts store side by side."""
BLOCK = 256
"""Rows of W that share one scale in the int16 layout."""
LENGTH = 46_000
"""Euclidean length of a quantised block: by Cauchy-Schwarz, the dot product of two such fits an int32."""


class WeightsFormat(IntEnum):
    """How XWPlusB's W is laid out. The packed layouts are padded with zeros."""

    KN = 0
    NK = 1
    PANELS = 2  # W [ceil(N/16), K, 16]
    INT16 = 3  # W int16 [ceil(N/16), ceil(K/2), 16, 2] and WScale [ceil(N/16), ceil(K/256), 16]; float32 only


class Role(Enum):
    """How a port's element type follows from the node's."""

    DATA = auto()  # the node's own type
    STATISTIC = auto()  # float32 for the 16-bit types, else the node's own
    WEIGHTS = auto()  # int16 in the int16 layout, else the node's own
    AXES = auto()  # int64


class Port(NamedTuple):
    """An input or output."""

    name: str
    optional: bool = False
    role: Role = Role.DATA


class Attribute(NamedTuple):
    """The kind `tuple` is a list of ints, for which one int may stand. No default means unset."""

    name: str
    kind: type
    default: int | float | str | None = None
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Operator:
    name: str
    inputs: tuple[Port, ...] = field(compare=False)
    outputs: tuple[Port, ...] = field(compare=False)
    attributes: tuple[Attribute, ...] = field(compare=False)
    dtypes: tuple[str, ...] = field(default=DTYPES, compare=False)

    def position(self, attribute: str) -> int:
        return [each.name for each in self.attributes].index(attribute)

    def with_defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every attribute's value: the given one, else its default."""
        return {attribute.name: given.get(attribute.name, attribute.default) for attribute in self.attributes}


def arithmetic_dtype(dtype: str) -> str:
    """The 16-bit types are storage only."""
    return "float64" if dtype == "float64" else "float32"


def _optional(*names: str, role: Role = Role.DATA) -> tuple[Port, ...]:
    return tuple(Port(name, True, role) for name in names)


_REVISION = Attribute("revision", int, REVISION)
_ACTIVATION = Attribute("activation", str, "none", ACTIVATIONS)
_WEIGHTS_FORMAT = Attribute("weights_format", int, 0)
_STATISTICS = _optional("Mean", "Variance", role=Role.STATISTIC)
_AXES = _optional("axes", role=Role.AXES)
_NORM_ATTRIBUTES = (
    Attribute("axis", tuple),
    Attribute("begin_norm_axis", int),
    Attribute("group", int, 1),
    Attribute("channel_axis", int),
    Attribute("epsilon", float, 1e-5),
    Attribute("center", int, 1),
    _REVISION,
)
_DOT_ATTRIBUTES = (Attribute("axis", tuple), Attribute("keepdims", int, 0), _REVISION)

LAYER_NORM = Operator(
    "LayerNorm",
    inputs=(Port("X"), *_optional("Scale", "Bias", "Residual")),
    outputs=(Port("Y"), *_STATISTICS, *_optional("Sum")),
    attributes=(*_NORM_ATTRIBUTES, _ACTIVATION),
)
LAYER_NORM_GRAD = Operator(
    "LayerNormGrad",
    inputs=(Port("dY"), Port("X"), *_optional("Scale", "Bias"), *_STATISTICS),
    outputs=_optional("dX", "dScale", "dBias"),
    attributes=_NORM_ATTRIBUTES,
)
XW_PLUS_B = Operator(
    "XWPlusB",
    inputs=(Port("X"), Port("W", role=Role.WEIGHTS), *_optional("B", "Residual", "WScale")),
    outputs=(Port("Y"),),
    # `weights_shape` is [K, N] before padding: the packed layouts need it, the others refuse it.
    attributes=(_ACTIVATION, _WEIGHTS_FORMAT, Attribute("weights_shape", tuple), _REVISION),
)
XW_PLUS_B_GRAD = Operator(
    "XWPlusBGrad",
    inputs=(Port("dY"), Port("X"), Port("W")),
    outputs=(Port("dX"), *_optional("dW", "dB")),
    attributes=(_WEIGHTS_FORMAT, _REVISION),
)
REDUCE_DOT = Operator(
    "ReduceDot",
    inputs=(Port("X"), Port("Y"), *_AXES),
    outputs=(Port("Z"),),
    attributes=_DOT_ATTRIBUTES,
)
REDUCE_DOT_GRAD = Operator(
    "ReduceDotGrad",
    inputs=(Port("dZ"), Port("X"), Port("Y"), *_AXES),
    outputs=(Port("dX"), Port("dY")),
    attributes=_DOT_ATTRIBUTES,
)
ATTENTION = Operator(
    "Attention",
    inputs=(Port("Q"), Port("K"), Port("V"), *_optional("Mask")),
    outputs=(Port("Y"),),
    attributes=(
        Attribute("head_axes", tuple),
        Attribute("scale", float, 1.0),
        Attribute("nan_to_zero", int, 0),
        _REVISION,
    ),
    dtypes=("float32",),
)

OPERATORS = {
    operator.name: operator
    for operator in (
        LAYER_NORM,
        LAYER_NORM_GRAD,
        XW_PLUS_B,
        XW_PLUS_B_GRAD,
        REDUCE_DOT,
        REDUCE_DOT_GRAD,
        ATTENTION,
    )
}
