"""The part of onnxruntime's C API that generated code calls."""

from enum import IntEnum

from ..jit import ADDRESS, INT32, Pointer, Value, call, leave, lift, when
from ..jit.functions import Argument

API_VERSION = 24
INVALID_ARGUMENT = 2
ELEMENT_TYPES = {
    "float32": 1,
    "int8": 3,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "bfloat16": 16,
}


class Slot(IntEnum):
    """Positions in `OrtApi`, a table of functions that only ever grows."""

    CreateStatus = 0
    CreateCustomOpDomain = 26
    CustomOpDomain_Add = 27
    AddCustomOpDomain = 28
    GetTensorMutableData = 51
    KernelInfoGetAttribute_float = 85
    KernelInfoGetAttribute_int64 = 86
    KernelInfoGetAttribute_string = 87
    KernelContext_GetInput = 90
    KernelContext_GetOutput = 91
    ReleaseStatus = 93
    KernelInfoGetAttributeArray_float = 162
    KernelInfoGetAttributeArray_int64 = 163
    KernelContext_ParallelFor = 274
    GetTensorElementTypeAndShapeDataReference = 414


class Api:
    def __init__(self, table: Value) -> None:
        self.table = Pointer(table, ADDRESS)

    def __call__(self, slot: Slot, *arguments: Argument) -> Pointer:
        """The status: null unless the call failed."""
        return Pointer(call(self.table[slot], ADDRESS, *arguments))

    def succeeds(self, slot: Slot, *arguments: Argument) -> Value:
        status = self(slot, *arguments)
        with when(status.present):
            call(self.table[Slot.ReleaseStatus], None, status)
        return ~status.present

    def check(self, slot: Slot, *arguments: Argument) -> None:
        """Returns the status from the function being written, if the call fails."""
        status = self(slot, *arguments)
        with when(status.present, rarely=True):
            leave(status)

    def error(self, message: Pointer) -> Pointer:
        return self(Slot.CreateStatus, lift(INVALID_ARGUMENT, INT32), message)
