"""Each operator's native entry: it checks the call, plans the work and runs a kernel."""

from ...jit import Program
from ...ops import schema
from ..code_cache import object_code
from ..node import define_operator
from ..signatures import Variant
from . import attention, dot, linear, norm

_BODIES = {
    schema.LAYER_NORM: norm.layer_norm,
    schema.LAYER_NORM_GRAD: norm.layer_norm_grad,
    schema.XW_PLUS_B: linear.xw_plus_b,
    schema.XW_PLUS_B_GRAD: linear.xw_plus_b_grad,
    schema.REDUCE_DOT: dot.reduce_dot,
    schema.REDUCE_DOT_GRAD: dot.reduce_dot_grad,
    schema.ATTENTION: attention.attention,
}


def code_for(variant: Variant) -> bytes:
    return object_code(variant.symbol, lambda: program_for(variant))


def program_for(variant: Variant) -> Program:
    """A program that exports `variant.symbol`."""
    with Program(variant.target) as program:
        define_operator(variant, _BODIES[variant.signature.operator])
    return program
