"""What the stand-alone library exports, and how it picks the code for the CPU that it finds itself on."""

from collections.abc import Sequence

from ..jit import (
    ADDRESS,
    INT32,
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
    stack,
    static_word,
    text,
    when,
)
from ..jit.detection import best_of
from ..ops.schema import DOMAIN
from .custom_op import define_custom_ops
from .ort_api import API_VERSION, Api, Slot
from .signatures import FORMS, SIGNATURES, Variant


def variants_of(targets: Sequence[Target]) -> list[Variant]:
    """A table by target and position in `FORMS`."""
    return [signature.variant(form, target) for target in targets for signature, form in FORMS]


def entry_program(targets: Sequence[Target]) -> Program:
    with Program(targets[-1]) as program:
        variants, known = variants_of(targets), static_word()
        addresses = {variant: external(variant.symbol) for variant in dict.fromkeys(variants)}
        code = constant_array([addresses[variant] for variant in variants]).view(ADDRESS)
        names = constant_array([text(target.name) for target in targets]).view(ADDRESS)

        def chosen_target() -> Value:
            with when(known[0] == 0):  # asking the CPU is slow in a virtual machine
                known[0] = best_of(targets) + 1
            return known[0] - 1

        def resolve(position: Value) -> Value:
            return code[chosen_target() * len(FORMS) + position]

        operators = define_custom_ops(resolve)
        define(lambda: names[chosen_target()], ADDRESS, exported_as="OnnxNormTarget")
        define(
            lambda options, base: _register(operators, options, base),
            *[ADDRESS] * 3,
            exported_as="RegisterCustomOps",
        )
    return program


def _register(operators: Pointer, options: Value, base: Value) -> Pointer:
    get_api = Pointer(base, ADDRESS)[0]
    api, domain = Api(call(get_api, ADDRESS, lift(API_VERSION, INT32))), stack(ADDRESS)
    with when(~api.table.present):
        oldest = Api(call(get_api, ADDRESS, lift(1, INT32)))
        leave(oldest.error(text("this onnxruntime is too old for onnxnorm, which needs 1.27 or later")))
    api.check(Slot.CreateCustomOpDomain, text(DOMAIN), domain)
    for position in loop(len(SIGNATURES)):
        api.check(Slot.CustomOpDomain_Add, domain[0], operators[position])
    return api(Slot.AddCustomOpDomain, options, domain[0])
