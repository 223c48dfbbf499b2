"""The operators, each declared whole. Converted models store these names, orders and defaults."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from importlib import import_module
from typing import NamedTuple, TypeAlias

from ..support.errors import OnnxNormError
from .formats import FORMATS, INT8, INT15, PANELS, Format

DOMAIN = "ai.onnx.contrib"
DOMAIN_VERSION = 1
MAX_RANK = 32
LOWEST = -3.4028234663852886e38  # of float32
OLDEST_OPSET = 9
OLDEST_BFLOAT16_OPSET = 13

DTYPES = ("float32", "float64", "float16", "bfloat16")
ACTIVATIONS = ("none", "relu", "gelu", "gelu_tanh", "silu", "quick_gelu")
PRECISIONS = ("full", "fast", "int8")

Setting: TypeAlias = int | float | str | tuple[int, ...] | None
"""The value of an attribute. None means unset."""


class Role(Enum):
    """How a port's element type follows from the node's."""

    DATA = auto()  # the node's own type
    STATISTIC = auto()  # float32 for the 16-bit types, else the node's own
    WEIGHTS = auto()  # that of the weights' format
    INDICES = auto()  # int64
    WORDS = auto()  # int32
    FLAGS = auto()  # bool


class Port(NamedTuple):
    """An input or output."""

    name: str
    optional: bool = False
    role: Role = Role.DATA
    since: int = 1
    """As for an attribute."""


class Attribute(NamedTuple):
    """The kind `tuple` is a list of ints, for which one int may stand. No default means unset."""

    name: str
    kind: type
    default: int | float | str | None = None
    choices: tuple[str, ...] = ()
    since: int = 1
    """The revision that a node must state to use it, so that an older library does not ignore it."""


class Form(NamedTuple):
    """A version of an operator's machine code, for the nodes whose attributes have the values in `when`."""

    name: str = "general"
    when: tuple[tuple[str, int | str | None], ...] = ()
    weights: Format | None = None
    rounds: bool = False
    """Whether it multiplies integers, where CPUs differ more."""

    @property
    def element(self) -> str | None:
        return self.weights.element if self.weights else None


@dataclass(frozen=True)
class Operator:
    name: str
    home: str = field(compare=False)
    """The module and function of its body under `ops.bodies`, and of its code under `runtime.operators`."""
    inputs: tuple[Port, ...] = field(compare=False)
    outputs: tuple[Port, ...] = field(compare=False)
    attributes: tuple[Attribute, ...] = field(compare=False)
    dtypes: tuple[str, ...] = field(default=DTYPES, compare=False)
    forms: tuple[Form, ...] = field(default=(Form(),), compare=False)
    """A node takes the first that suits it, or else the last for its types, which says what is wrong."""

    def find(self, package: str) -> Callable[..., object]:
        module, _, function = self.home.partition(".")
        return getattr(import_module(f"{package}.{module}"), function)

    @property
    def revision(self) -> int:
        """The newest."""
        return max(self._revisions.values())

    def revision_for(self, used: Iterable[str]) -> int:
        """Of a node with the inputs and attributes of those names."""
        return max([1, *(self._revisions.get(name, 1) for name in used)])

    @property
    def _revisions(self) -> dict[str, int]:
        return {it.name: it.since for it in self.inputs} | {it.name: it.since for it in self.attributes}

    def position(self, attribute: str) -> int:
        return [each.name for each in self.attributes].index(attribute)

    def with_defaults(self, given: Mapping[str, Setting]) -> dict[str, Setting]:
        """Every attribute's value: the given one, else its default."""
        return {attribute.name: given.get(attribute.name, attribute.default) for attribute in self.attributes}


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise OnnxNormError(f"precision is {precision!r}, expected one of {', '.join(PRECISIONS)}")


def arithmetic_dtype(dtype: str) -> str:
    """The 16-bit types are storage only."""
    return "float64" if dtype == "float64" else "float32"


def _optional(*names: str, role: Role = Role.DATA) -> tuple[Port, ...]:
    return tuple(Port(name, True, role) for name in names)


_REVISION = Attribute("revision", int, 1)
_ACTIVATION = Attribute("activation", str, "none", ACTIVATIONS)
_PRECISION = Attribute("precision", str, "full", PRECISIONS[:2])
_WEIGHTS_FORMAT = Attribute("weights_format", int, 0)
_STATISTICS = _optional("Mean", "Variance", role=Role.STATISTIC)
_AXES = _optional("axes", role=Role.INDICES)
ROWS, KEYS = (Port(name, True, Role.FLAGS, since=3) for name in ("Rows", "Keys"))
"""They say what a kernel may skip. No body reads them."""
_TERMS = (*_optional("Mask", "Bias"), Port("Keep", True, Role.FLAGS), *_optional("Fill"))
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
_WEIGHTS = Port("W", role=Role.WEIGHTS)
_WEIGHTS_SHAPE = Attribute("weights_shape", tuple)  # [K, N]: the packed formats need it, the others refuse it
_PACKED_FORMS = tuple(
    Form(each.name, (("weights_format", each.number),), each, rounds=each.products != "floats")
    for each in FORMATS.values()
    if each.is_packed
)
_LAST_AXIS = (
    ("axis", None),
    ("begin_norm_axis", None),
    ("group", 1),
    ("channel_axis", None),
    ("activation", "none"),
)

LAYER_NORM = Operator(
    "LayerNorm",
    "norm.layer_norm",
    inputs=(Port("X"), *_optional("Scale", "Bias", "Residual"), ROWS),
    outputs=(Port("Y"), *_STATISTICS, *_optional("Sum")),
    attributes=(*_NORM_ATTRIBUTES, _ACTIVATION, Attribute("was_instance_norm", int, 0)),
    forms=(
        Form("rows", (*_LAST_AXIS, ("center", 1))),
        Form("rms", (*_LAST_AXIS, ("center", 0))),
        *(Form(name, (("activation", name),)) for name in ACTIVATIONS),
    ),
)
LAYER_NORM_GRAD = Operator(
    "LayerNormGrad",
    "norm.layer_norm_grad",
    inputs=(Port("dY"), Port("X"), *_optional("Scale", "Bias"), *_STATISTICS),
    outputs=_optional("dX", "dScale", "dBias"),
    attributes=_NORM_ATTRIBUTES,
)
XW_PLUS_B = Operator(
    "XWPlusB",
    "linear.xw_plus_b",
    inputs=(
        Port("X"),
        _WEIGHTS,
        *_optional("B", "Residual", "WScale", "XScale"),
        *_optional("Rounded", role=Role.WORDS),
        ROWS,
    ),
    outputs=(Port("Y"), *_optional("Y2", "Y3")),
    attributes=(
        _ACTIVATION,
        _WEIGHTS_FORMAT,
        _WEIGHTS_SHAPE,
        Attribute("split", tuple, since=2),
        Attribute("gated", int, 0, since=2),
        _REVISION,
    ),
    forms=(*_PACKED_FORMS, Form("plain")),
)
ROUND_ROWS = Operator(
    "RoundRows",
    "linear.round_rows",
    inputs=(Port("X"), Port("XScale")),
    outputs=(Port("Rounded", role=Role.WORDS),),
    attributes=(_REVISION,),
    dtypes=("float32",),
    forms=(Form(INT15.name, rounds=True),),
)
EMBEDDING = Operator(
    "Embedding",
    "linear.embedding",
    inputs=(Port("Indices", role=Role.INDICES), _WEIGHTS, *_optional("WScale", "XScale")),
    outputs=(Port("Y"),),
    attributes=(_WEIGHTS_FORMAT, _WEIGHTS_SHAPE, _REVISION),
    dtypes=("float32",),
    forms=tuple(form for form in _PACKED_FORMS if form.weights != INT8),
)
XW_PLUS_B_GRAD = Operator(
    "XWPlusBGrad",
    "linear.xw_plus_b_grad",
    inputs=(Port("dY"), Port("X"), Port("W")),
    outputs=(Port("dX"), *_optional("dW", "dB")),
    attributes=(_WEIGHTS_FORMAT, _REVISION),
)
REDUCE_DOT = Operator(
    "ReduceDot",
    "dot.reduce_dot",
    inputs=(Port("X"), Port("Y"), *_AXES),
    outputs=(Port("Z"),),
    attributes=_DOT_ATTRIBUTES,
)
REDUCE_DOT_GRAD = Operator(
    "ReduceDotGrad",
    "dot.reduce_dot_grad",
    inputs=(Port("dZ"), Port("X"), Port("Y"), *_AXES),
    outputs=(Port("dX"), Port("dY")),
    attributes=_DOT_ATTRIBUTES,
)
ATTENTION = Operator(
    "Attention",
    "attention.attention",
    inputs=(Port("Q"), Port("K"), Port("V"), *_TERMS, ROWS, KEYS),
    outputs=(Port("Y"),),
    attributes=(
        Attribute("head_axes", tuple),
        Attribute("scale", float, 1.0),
        Attribute("nan_to_zero", int, 0),
        _PRECISION,
        Attribute("group", int, 1, since=2),
        Attribute("softcap", float, 0.0, since=2),
        Attribute("floor", float, since=2),
        Attribute("masked_to_zero", int, 0, since=2),
        _REVISION,
    ),
    dtypes=("float32",),
    forms=(Form("fast", (("precision", "fast"),), rounds=True), Form("full")),
)
ATTENDED_KEYS = Operator(
    "AttendedKeys",
    "attention.attended_keys",
    inputs=(Port("Queries", role=Role.FLAGS), *_TERMS),
    outputs=(Port("Keys", role=Role.FLAGS),),
    attributes=(
        Attribute("margin", float, -LOWEST),
        Attribute("floor", float),
        Attribute("closed", int, 0),
        _REVISION,
    ),
    dtypes=("float32",),
)
CONVOLUTION_ACTIVATIONS = (*ACTIVATIONS, "leaky_relu")
CHANNELS_LAST = {"X": "x_channels_last", "Y": "y_channels_last"}
SNAKE, AFFINE = ("Frequency", "Gain"), ("Factor", "Shift")
"""Pairs of inputs with a number for each channel of X."""
CONVOLUTION = Operator(
    "Convolution",
    "convolution.convolution",
    inputs=(
        Port("X"),
        _WEIGHTS,
        *_optional("B", "Residual", "WScale", "XScale"),
        *(Port(name, True, since=5) for name in (*SNAKE, *AFFINE)),
    ),
    outputs=(Port("Y"),),
    attributes=(
        *(Attribute(name, tuple) for name in ("kernel_shape", "strides", "pads", "dilations")),
        Attribute("transposed", int, 0),
        Attribute("output_padding", tuple),
        Attribute("before", str, "none", CONVOLUTION_ACTIVATIONS),
        Attribute("before_slope", float, 0.0),
        Attribute("activation", str, "none", CONVOLUTION_ACTIVATIONS),
        Attribute("slope", float, 0.0),
        Attribute("residual_first", int, 0),
        *(Attribute(name, int, 0, since=4) for name in CHANNELS_LAST.values()),
        _PRECISION,
        _WEIGHTS_FORMAT,
        _WEIGHTS_SHAPE,
        _REVISION,
    ),
    dtypes=("float32",),
    forms=(
        Form("fast", (("precision", "fast"),), PANELS, rounds=True),
        Form("full", weights=PANELS),
        Form(INT15.name, weights=INT15, rounds=True),
    ),
)
COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
RESAMPLE = Operator(
    "Resample",
    "resizing.resample",
    inputs=(Port("X"), *_optional("Sizes", role=Role.INDICES)),
    outputs=(Port("Y"),),
    attributes=(
        Attribute("scales", tuple),
        Attribute("coordinates", str, COORDINATES[0], COORDINATES),
        Attribute("nearest", int, 0),
        *(Attribute(name, int, 0) for name in CHANNELS_LAST.values()),
        _REVISION,
    ),
    dtypes=("float32",),
)
ROTARY = Operator(
    "Rotary",
    "rotary.rotary",
    inputs=(Port("X"), Port("Cos"), Port("Sin")),
    outputs=(Port("Y"),),
    attributes=(Attribute("interleaved", int, 0), Attribute("transposed", int, 0), _REVISION),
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
        ROUND_ROWS,
        EMBEDDING,
        ROTARY,
        ATTENDED_KEYS,
        CONVOLUTION,
        RESAMPLE,
    )
}
