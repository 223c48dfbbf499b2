"""Products of narrow integers, and the way to those from floats, in each target's own instructions."""

from collections.abc import Callable, Sequence

from .dtypes import INT8, INT16, INT32, INT64, UINT16
from .memory import Pointer
from .program import call_named, current_target
from .values import Value, lift, llvm_type


def dot_pairs(total: Value, left: Value, right: Value) -> Value:
    """Adds to each int32 lane of `total` the dot product of its two int16 in `left` and in `right`."""
    target, bits, kind = current_target(), 32 * total.lanes, total.node.type
    if target.architecture == "aarch64":
        for half in (0, 1):
            factors = [(each >> 16 * half).to(INT16).node for each in (left, right)]
            total += Value(call_named("llvm.aarch64.neon.smull.v4i32", kind, factors))
        return total
    if bits == 512 and "avx512bw" not in target.features:
        return _by_halves(dot_pairs, total, left, right)
    nodes = [each.view(INT16).node for each in (left, right)]
    if {"avx512vnni", "avxvnni"} & set(target.features):
        return Value(call_named(f"llvm.x86.avx512.vpdpwssd.{bits}", kind, [total.node, *nodes]))
    name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
    return total + Value(call_named(f"llvm.x86.{name}", kind, nodes))


def broadcast_pair(pair: Pointer, lanes: int) -> Value:
    """Two int16 in every int32 lane. NEON multiplies by one int16 for nothing, if it is loaded as that."""
    if current_target().architecture != "aarch64":
        return lift(pair[0], lanes=lanes)
    low, high = (lift(pair.view(UINT16)[half], lanes=lanes).to(INT32) for half in (0, 1))
    return low | high << 16


def narrowed(low: Value, high: Value) -> Value:
    """Two vectors of int32 that fit an int16, as one vector of those."""
    lanes = low.lanes
    if current_target().architecture != "x86_64" or "avx512bw" in current_target().features or lanes > 8:
        return low.shuffle(range(2 * lanes), high).to(INT16)
    name = "llvm.x86.avx2.packssdw" if lanes == 8 else "llvm.x86.sse2.packssdw.128"
    packed = Value(call_named(name, llvm_type(INT16, 2 * lanes), [low.node, high.node]))
    return packed if lanes == 4 else packed.view(INT64).shuffle([0, 2, 1, 3]).view(INT16)


def byte_offset() -> int:
    """What `dot_quads` wants added to its left bytes: x86 multiplies unsigned ones by signed ones."""
    return 128 if "avx2" in current_target().features else 0


def dot_quads(total: Value, left: Value, right: Value) -> Value:
    """Adds to each int32 lane of `total` the dot product of its four bytes in `left` and in `right`.

    The first two products together must fit an int16, and so must the last two.
    """
    features, bits, kind = set(current_target().features), 32 * total.lanes, total.node.type
    nodes = [total.node, *(each.view(INT8).node for each in (left, right))]
    if {"avx512vnni", "avxvnni"} & features:
        return Value(call_named(f"llvm.x86.avx512.vpdpbusd.{bits}", kind, nodes))
    if "dotprod" in features:
        return Value(call_named("llvm.aarch64.neon.sdot.v4i32.v16i8", kind, nodes))
    if byte_offset():
        return add_halves(total, byte_pairs(left, right))
    for shift in (8, 0):
        total = dot_pairs(
            total, *((each.view(INT16) << shift).signed_shift(8).view(INT32) for each in (left, right))
        )
    return total


def byte_pairs(left: Value, right: Value) -> Value:
    """The two halves of `dot_quads`, as int16. Only for targets with a `byte_offset`."""
    if left.lanes == 16 and "avx512bw" not in current_target().features:
        return _by_halves(byte_pairs, left, right)
    name = "avx2.pmadd.ub.sw" if left.lanes == 8 else "avx512.pmaddubs.w.512"
    nodes = [each.view(INT8).node for each in (left, right)]
    return Value(call_named(f"llvm.x86.{name}", llvm_type(INT16, 2 * left.lanes), nodes))


def add_halves(total: Value, halves: Value) -> Value:
    """Adds to each int32 lane its two int16."""
    return dot_pairs(total, halves.view(INT32), lift(0x10001, INT32, total.lanes))


def nearest_integers(value: Value) -> Value:
    """Of a register of float32, with ties to even."""
    target, kind = current_target(), llvm_type(INT32, value.lanes)
    if target.architecture == "aarch64":
        return Value(call_named("llvm.aarch64.neon.fcvtns.v4i32.v4f32", kind, [value.node]))
    if value.lanes == 16 and "avx512f" not in target.features:
        return _by_halves(nearest_integers, value)
    if value.lanes == 16:
        # Unmasked, and in the current rounding mode.
        rest = [lift(0, INT32, 16).node, lift(-1, INT16).node, lift(4, INT32).node]
        return Value(call_named("llvm.x86.avx512.mask.cvtps2dq.512", kind, [value.node, *rest]))
    name = "avx.cvt.ps2dq.256" if value.lanes == 8 else "sse2.cvtps2dq"
    return Value(call_named(f"llvm.x86.{name}", kind, [value.node]))


def as_bytes(parts: Sequence[Value]) -> Value:
    """Two or more registers of int32 that fit an int8, as one vector of those."""
    halves = [narrowed(low, high) for low, high in zip(parts[::2], parts[1::2], strict=True)]
    while len(halves) > 1:
        halves = [
            low.shuffle(range(2 * low.lanes), high)
            for low, high in zip(halves[::2], halves[1::2], strict=True)
        ]
    return halves[0].to(INT8)


def _by_halves(operation: Callable[..., Value], *operands: Value) -> Value:
    """So that any CPU can test the widest tiles."""
    low, high = (operation(*(each.shuffle(range(start, start + 8)) for each in operands)) for start in (0, 8))
    return low.shuffle(range(2 * low.lanes), high)
