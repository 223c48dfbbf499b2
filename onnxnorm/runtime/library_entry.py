"""What the stand-alone library exports, and how it picks the code for the CPU that it finds itself on."""

from collections.abc import Sequence

from ..jit import (
    Pointer,
    Program,
    Target,
    Value,
    call,
    constant_array,
    define,
    external,
    leave,
    lift,
    loop,
    select,
    stack,
    static_word,
    text,
    when,
)
from ..jit.detection import best_of
from ..ops.schema import DOMAIN
from .custom_op import define_custom_ops
from .ort_api import API_VERSION, Api, Slot
from .signatures import SIGNATURES, Variant

_CHOICES = max(len(signature.shaping.forms) for signature in SIGNATURES)


def variants_of(targets: Sequence[Target]) -> list[Variant]:
    """A table by target, signature and choice of form."""
    return [
        signature.variant(choice, target)
        for target in targets
        for signature in SIGNATURES
        for choice in range(_CHOICES)
    ]


def entry_program(targets: Sequence[Target]) -> Program:
    with Program(targets[-1]) as program:
        variants, known = variants_of(targets), static_word()
        addresses = {variant: external(variant.symbol) for variant in dict.fromkeys(variants)}
        code = constant_array([addresses[variant] for variant in variants]).view("address")
        names = constant_array([text(target.name) for target in targets]).view("address")

        def chosen_target() -> Value:
            with when(known[0] == 0):  # asking the CPU is slow in a virtual machine
                known[0] = best_of(targets) + 1
            return known[0] - 1

        def resolve(position: Value, choice: Value) -> Value:
            choice = select((choice >= 0) & (choice < _CHOICES), choice, 0)
            return code[(chosen_target() * len(SIGNATURES) + position) * _CHOICES + choice]

        operators = define_custom_ops(resolve)
        define(lambda: names[chosen_target()], "address", exported_as="OnnxNormTarget")
        define(
            lambda options, base: _register(operators, options, base),
            *["address"] * 3,
            exported_as="RegisterCustomOps",
        )
    return program


def _register(operators: Pointer, options: Value, base: Value) -> Pointer:
    get_api = Pointer(base, "address")[0]
    api, domain = Api(call(get_api, "address", lift(API_VERSION, "int32"))), stack("address")
    with when(~api.table.present):
        oldest = Api(call(get_api, "address", lift(1, "int32")))
        leave(oldest.error(text("this onnxruntime is too old for onnxnorm, which needs 1.27 or later")))
    api.check(Slot.CreateCustomOpDomain, text(DOMAIN), domain)
    for position in loop(len(SIGNATURES)):
        api.check(Slot.CustomOpDomain_Add, domain[0], operators[position])
    return api(Slot.AddCustomOpDomain, options, domain[0])
