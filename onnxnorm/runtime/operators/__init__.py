"""Each operator's native entry: it checks the call, plans the work and runs a kernel."""

from ...jit import Program
from ..code_cache import object_code
from ..node import define_operator
from ..signatures import Variant


def code_for(variant: Variant) -> bytes:
    return object_code(variant.symbol, lambda: program_for(variant))


def program_for(variant: Variant) -> Program:
    """A program that exports `variant.symbol`."""
    with Program(variant.target) as program:
        define_operator(variant, variant.signature.operator.find(__name__))
    return program
