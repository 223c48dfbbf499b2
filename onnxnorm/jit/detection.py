"""Code that finds out which target the CPU it runs on can execute."""

import sys
from collections.abc import Sequence
from functools import cache, reduce
from operator import and_

from llvmlite import ir

from .control import choose
from .dtypes import INT32, INT64, UINT32
from .functions import libc
from .program import builder
from .targets import HWCAP, HWCAP_DOTPROD, Target, host_architecture
from .values import Value, lift, select

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = -(2**31)  # the first of a second range of leaves, as an int32
_YMM, _ZMM = 0x06, 0xE6  # what the operating system must save for those registers to be usable

# feature: CPUID's leaf, sub-leaf, register and bit, and the register state
_X86 = {
    "fma": (1, 0, _ECX, 12, _YMM),
    "f16c": (1, 0, _ECX, 29, _YMM),
    "avx2": (7, 0, _EBX, 5, _YMM),
    "bmi2": (7, 0, _EBX, 8, 0),
    "avxvnni": (7, 1, _EAX, 4, _YMM),
    "avx512f": (7, 0, _EBX, 16, _ZMM),
    "avx512dq": (7, 0, _EBX, 17, _ZMM),
    "avx512bw": (7, 0, _EBX, 30, _ZMM),
    "avx512vl": (7, 0, _EBX, 31, _ZMM),
    "avx512vnni": (7, 0, _ECX, 11, _ZMM),
    "sse4a": (_EXTENDED + 1, 0, _ECX, 6, 0),
}


def best_of(targets: Sequence[Target]) -> Value:
    """The position of the first target that the CPU can execute. Every CPU can execute the last."""
    best = lift(len(targets) - 1)
    if targets[0].architecture == "aarch64":
        on_linux = not (sys.platform == "darwin" and host_architecture() == "aarch64")
        has_dot = (libc("getauxval", INT64, HWCAP) & HWCAP_DOTPROD) != 0 if on_linux else lift(True)
        return select(has_dot, 0, best)
    cpuid = cache(lambda leaf, sub_leaf: _instruction("cpuid", "{ax},{cx}", leaf, sub_leaf))
    can_ask = (cpuid(1, 0)[_ECX] >> 27 & 1) == 1
    saved = choose(can_ask, lambda: _instruction("xgetbv", "{cx}", 0)[_EAX], lambda: lift(0, INT32))

    def has(feature: str) -> Value:
        leaf, sub_leaf, register, bit, state = _X86[feature]
        exists = cpuid(leaf & _EXTENDED, 0)[_EAX].view(UINT32) >= leaf
        if sub_leaf:  # the first gives the number of the last
            exists &= cpuid(leaf, 0)[_EAX] >= sub_leaf
        return exists & ((cpuid(leaf, sub_leaf)[register] >> bit & 1) == 1) & (saved & state == state)

    for position, target in reversed(list(enumerate(targets[:-1]))):
        best = select(reduce(and_, map(has, target.features)), position, best)
    return best


def _instruction(name: str, inputs: str, *numbers: int) -> list[Value]:
    word = INT32.llvm
    signature = ir.FunctionType(ir.LiteralStructType([word] * 4), [word] * len(numbers))
    constraints = f"={{ax}},={{bx}},={{cx}},={{dx}},{inputs}"
    registers = builder().asm(signature, name, constraints, list(map(word, numbers)), side_effect=True)
    return [Value(builder().extract_value(registers, register)) for register in range(4)]
