"""How a compiled operator is called: `failed = operator(&call)`, whoever the caller is."""

from ctypes import Structure, c_char, c_int64, c_void_p

from ..ops.schema import MAX_RANK, OPERATORS

ABSENT = -1
MAX_INPUTS = max(len(operator.inputs) for operator in OPERATORS.values())
MESSAGE_BYTES = 1024


class TensorRef(Structure):
    _fields_ = (("data", c_void_p), ("rank", c_int64), ("dims", c_void_p))  # the rank may be ABSENT


class Encoded(Structure):
    """An attribute's value: ints, the bits of a float64, or a string's position among the choices."""

    _fields_ = (("count", c_int64), ("values", c_int64 * MAX_RANK))  # the count may be ABSENT


class Call(Structure):
    _fields_ = (
        ("settings", c_void_p),  # one for each of the operator's attributes
        # output(caller, index, dims, rank, &data) sets data if there is anything to write
        ("output", c_void_p),
        ("caller", c_void_p),
        ("parallel_for", c_void_p),  # with `context`, a jit.Pool
        ("context", c_void_p),
        ("inputs", TensorRef * MAX_INPUTS),
        ("scratch", c_void_p),  # the operator's own: what it has to free
        ("message", c_char * MESSAGE_BYTES),  # why it failed
    )
