"""float16 and bfloat16, which exist only in memory: as int16 bits there, as float32 in registers."""

from .dtypes import BFLOAT16, FLOAT16, FLOAT32, INT16, INT32, DType
from .program import current_target
from .values import Value, lift, maximum, minimum, select

_INFINITY = 0x7F800000
_REBIAS = (127 - 15) << 23  # from float16's exponent to float32's


def widen(bits: Value, dtype: DType) -> Value:
    if dtype == BFLOAT16:
        return (bits.to(INT32) << 16).view(FLOAT32)
    if current_target().converts_float16:
        return bits.view(FLOAT16).to(FLOAT32)
    word = bits.to(INT32)
    magnitude = (word & 0x7FFF) << 13
    finite = (magnitude.view(FLOAT32) * 2.0**112).view(INT32)  # right for subnormals too
    return (select(magnitude >= 0x7C00 << 13, magnitude | _INFINITY, finite) | word & -(2**31)).view(FLOAT32)


def narrow(value: Value, dtype: DType) -> Value:
    """Rounds to nearest, ties to even."""
    bits = value.view(INT32)
    if dtype == BFLOAT16:
        return select(value != value, 0x7FC0, _drop_bits(bits, 16)).to(INT16)
    if current_target().converts_float16:
        return value.to(FLOAT16).view(INT16)
    magnitude = abs(value)
    normal = minimum(_drop_bits(maximum(magnitude.view(INT32) - _REBIAS, 0), 13), 0x7C00)
    # Adding a half leaves, in the lowest bits, the multiple of float16's smallest step.
    subnormal = (magnitude + 0.5).view(INT32) - lift(0.5, FLOAT32).view(INT32)
    rounded = select(value != value, 0x7E00, select(magnitude < 2.0**-14, subnormal, normal))
    return (rounded | bits >> 16 & 0x8000).to(INT16)


def _drop_bits(bits: Value, count: int) -> Value:
    return (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count
