"""Reads a node's attributes from onnxruntime into `abi.Encoded` values, by a table made from the schema."""

import struct
from ctypes import Structure, c_int64, c_void_p

from ..jit import (
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
    Pointer,
    Record,
    Value,
    Variable,
    libc,
    loop,
    stack,
    text,
    when,
)
from ..ops.schema import MAX_RANK, OPERATORS, Attribute
from .abi import ABSENT, MESSAGE_BYTES
from .node import format_into
from .ort_api import Api, Slot

_KINDS = {
    int: "an int",
    float: "a float",
    str: "a string",
    tuple: f"an int or a list of at most {MAX_RANK} ints",
}
_CHOICE_BYTES = 1 + max(len(it) for op in OPERATORS.values() for each in op.attributes for it in each.choices)
_STRING_BYTES = 256


class Description(Structure):
    _fields_ = (
        ("name", c_void_p),
        ("kind", c_int64),  # its position in _KINDS
        ("expected", c_void_p),  # in words
        ("count", c_int64),  # of the default
        ("default", c_int64),
        ("choice_count", c_int64),
        ("choices", c_void_p),  # C strings, _CHOICE_BYTES apart
    )


def encode(attribute: Attribute, value: int | float | str) -> int:
    """A single value as a setting holds it."""
    if attribute.kind is float:
        return struct.unpack("q", struct.pack("d", value))[0]
    return attribute.choices.index(value) if isinstance(value, str) else int(value)


def expected(attribute: Attribute) -> str:
    return f"one of {', '.join(attribute.choices)}" if attribute.choices else _KINDS[attribute.kind]


def describe(attribute: Attribute) -> list[int | Pointer]:
    """The words of its `Description`."""
    default = (ABSENT, 0) if attribute.default is None else (1, encode(attribute, attribute.default))
    choices = text("".join(choice.ljust(_CHOICE_BYTES, "\0") for choice in attribute.choices))
    kind = list(_KINDS).index(attribute.kind)
    return [
        text(attribute.name),
        kind,
        text(expected(attribute)),
        *default,
        len(attribute.choices),
        choices,
    ]


def read(api: Api, info: Value, operator: Pointer, description: Record, setting: Record) -> Pointer:
    """Fills `setting`, and gives a status. onnxruntime tells no attribute's type, so each getter is tried."""
    name, kind = Pointer(description.name), description.kind
    is_int, is_float, _, is_list = (kind == position for position in range(len(_KINDS)))
    found, size, status = stack(INT8, MESSAGE_BYTES), stack(INT64), Variable(Pointer(None).address)
    number, string = stack(FLOAT32), stack(INT8, _STRING_BYTES)

    def gets(getter: Slot, *results: Pointer) -> Value:
        return api.succeeds(getter, info, name, *results)

    setting.count, setting.values[0] = description.count, description.default
    # Asked only for its length, the getter for ints succeeds for an attribute of any type.
    with when(gets(Slot.KernelInfoGetAttributeArray_int64, Pointer(None), size)):
        setting.count, valid = size[0], Variable(is_list & (size[0] <= MAX_RANK))
        format_into(found, "a list of {} ints", size[0])
        with when(valid.value):
            gets(Slot.KernelInfoGetAttributeArray_int64, setting.values, size)
        with when(gets(Slot.KernelInfoGetAttributeArray_float, Pointer(None), size) & (size[0] > 0)):
            valid.value = False
            format_into(found, "a list of {} floats", size[0])
        with when(gets(Slot.KernelInfoGetAttribute_int64, setting.values)):
            setting.count, valid.value = 1, is_int | is_list
            format_into(found, "the int {}", setting.values[0])
        with when(gets(Slot.KernelInfoGetAttribute_float, number)):
            setting.count, valid.value, setting.values.view(FLOAT64)[0] = 1, is_float, number[0]
            format_into(found, "the float {}", number[0].to(FLOAT64))
        size[0] = _STRING_BYTES
        with when(gets(Slot.KernelInfoGetAttribute_string, string, size)):
            setting.count, setting.values[0] = 1, _position(string, description)
            valid.value = setting.values[0] != ABSENT
            format_into(found, "the string '{}'", string)
        with when(~valid.value):
            message, wanted = stack(INT8, MESSAGE_BYTES), Pointer(description.expected)
            format_into(message, "{}: {} is {}, expected {}", operator, name, found, wanted)
            status.value = api.error(message).address
    return Pointer(status.value)


def _position(string: Pointer, description: Record) -> Value:
    found = Variable(ABSENT)
    for position in loop(description.choice_count):
        choice = Pointer(description.choices) + position * _CHOICE_BYTES
        with when(libc("strcmp", INT32, string, choice) == 0):
            found.value = position
    return found.value
