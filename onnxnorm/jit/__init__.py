"""Typed scalars, vectors, pointers and loops that turn into machine code.

A function written with these names computes nothing when it runs: it emits the code that will. So Python's
own `if` and `for` shape the code, while `when`, `loop` and their kin are decided when that code runs.
"""

from .control import branch, cases, choose, loop, loop_while, when
from .functions import Pool, call, define, external, leave, libc, parallel, subroutine
from .loader import load
from .memory import Place, Pointer, Record, Variable, constant_array, stack, static_word, text
from .program import Program, current_target
from .simd import Lanes, dot_pairs, lanes_of, transpose, vectors, whole_vectors
from .targets import TARGETS, Target
from .values import Number, Value, ceil_div, clamp, lift, maximum, minimum, round_up, select, size_of

__all__ = [
    "TARGETS",
    "Lanes",
    "Number",
    "Place",
    "Pointer",
    "Pool",
    "Program",
    "Record",
    "Target",
    "Value",
    "Variable",
    "branch",
    "call",
    "cases",
    "ceil_div",
    "choose",
    "clamp",
    "constant_array",
    "current_target",
    "define",
    "dot_pairs",
    "external",
    "lanes_of",
    "leave",
    "libc",
    "lift",
    "load",
    "loop",
    "loop_while",
    "maximum",
    "minimum",
    "parallel",
    "round_up",
    "select",
    "size_of",
    "stack",
    "static_word",
    "subroutine",
    "text",
    "transpose",
    "vectors",
    "when",
    "whole_vectors",
]
