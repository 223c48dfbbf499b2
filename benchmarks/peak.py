"""The rate of multiply-adds that no matrix product can exceed."""

import ctypes
from functools import cache, reduce
from operator import add
from timeit import repeat

from onnxnorm.jit import (
    FLOAT32,
    Program,
    Target,
    Value,
    Variable,
    define,
    lanes_of,
    lift,
    load,
    loop,
)

STEPS = 200_000
SUMS = 14  # enough in flight for two ports, and few enough for 16 registers


def fma_peak(target: Target) -> float:
    """One core's float32 GFLOP/s, from a loop that touches no memory."""
    spin = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(_compiled(target))
    operations = 2 * STEPS * SUMS * target.vector_bytes // 4
    return operations / min(repeat(lambda: spin(1e-3), number=1, repeat=50)) / 1e9


@cache
def _compiled(target: Target) -> int:
    with Program(target) as program:
        define(_spin, FLOAT32, FLOAT32, exported_as="spin")
    return load(program.object_code(), "spin")


def _spin(factor: Value) -> Value:
    sums = [Variable(lift(start, FLOAT32, lanes_of(FLOAT32))) for start in range(SUMS)]
    for _ in loop(STEPS):
        for total in sums:
            total.value = total.value * factor + factor
    return reduce(add, (total.value for total in sums)).fold()
