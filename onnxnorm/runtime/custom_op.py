"""The operators as onnxruntime's `OrtCustomOp`s. One set of callbacks serves all, led by tables."""

from collections.abc import Callable
from ctypes import Structure, c_int64, c_void_p, sizeof

from ..jit import (
    ADDRESS,
    INT32,
    INT64,
    DType,
    Pointer,
    Record,
    Value,
    call,
    constant_array,
    define,
    leave,
    libc,
    lift,
    loop,
    select,
    stack,
    text,
    when,
)
from ..ops.schema import DOMAIN_VERSION, OPERATORS, Port
from . import attributes
from .abi import ABSENT, Call, Encoded
from .ort_api import API_VERSION, ELEMENT_TYPES, Api, Slot
from .shapes import Dims
from .signatures import FORMS, SIGNATURES, Signature

OPERATORS_SYMBOL = "OnnxNormCustomOps"

# OrtCustomOp's callbacks, in its order.
_CALLBACKS = """
    CreateKernel GetName GetExecutionProviderType
    GetInputType GetInputTypeCount GetOutputType GetOutputTypeCount
    KernelCompute KernelDestroy GetInputCharacteristic GetOutputCharacteristic GetInputMemoryType
    GetVariadicInputMinArity GetVariadicInputHomogeneity
    GetVariadicOutputMinArity GetVariadicOutputHomogeneity
    CreateKernelV2 KernelComputeV2 InferOutputShapeFn GetStartVersion GetEndVersion
    GetMayInplace ReleaseMayInplace GetAliasMap ReleaseAliasMap
""".split()  # noqa: SIM905

Resolver = Callable[[Value], Value]
"""Gives the code for a position in `FORMS`, or null."""


class _CustomOp(Structure):
    _fields_ = (
        ("version", c_int64),
        ("callbacks", c_void_p * len(_CALLBACKS)),
        # onnxruntime's part ends here.
        ("choose", c_void_p),  # choose(settings) gives a position in FORMS
        ("name", c_void_p),
        ("input_count", c_int64),
        ("inputs", c_void_p),
        ("output_count", c_int64),
        ("outputs", c_void_p),
        ("attribute_count", c_int64),
        ("attributes", c_void_p),
    )


class _Port(Structure):
    _fields_ = (("element_type", c_int64), ("optional", c_int64))


class _Kernel(Structure):
    """A node of a session. It never changes, so any number of runs may share it."""

    _fields_ = (
        ("api", c_void_p),
        ("code", c_void_p),
        ("input_count", c_int64),
        ("settings", Encoded * max(len(operator.attributes) for operator in OPERATORS.values())),
    )


class _Run(Structure):
    _fields_ = (("call", Call * 1), ("api", c_void_p), ("status", c_void_p))


def define_custom_ops(resolve: Resolver, rename: Callable[[Value], Value] = lambda name: name) -> Pointer:
    """Exports `OPERATORS_SYMBOL`, a function that gives the list of the operators, which ends in null."""
    callbacks = _callbacks(resolve)
    callbacks["GetName"] = define(lambda op: rename(Record(_CustomOp, op).name), ADDRESS, ADDRESS)
    choosers = {signature: _chooser(signature) for signature in SIGNATURES}
    operators: list[int | Pointer] = []
    for signature in SIGNATURES:
        operator = signature.operator
        words: list[int | Value | Pointer] = [API_VERSION, *(callbacks.get(name, 0) for name in _CALLBACKS)]
        words += [choosers[signature], text(operator.name)]
        words += [len(operator.inputs), _port_table(operator.inputs, signature.input_dtypes)]
        words += [len(operator.outputs), _port_table(operator.outputs, signature.output_dtypes)]
        words += [len(operator.attributes), _attribute_table(signature)]
        operators.append(constant_array(words))
    table = constant_array([*operators, 0]).view(ADDRESS)
    define(lambda: table, ADDRESS, exported_as=OPERATORS_SYMBOL)
    return table


def _port_table(ports: tuple[Port, ...], dtypes: list[DType]) -> Pointer:
    rows = zip(ports, dtypes, strict=True)
    return constant_array(
        [word for port, dtype in rows for word in (ELEMENT_TYPES[dtype.name], int(port.optional))]
    )


def _attribute_table(signature: Signature) -> Pointer:
    return constant_array(
        [word for each in signature.operator.attributes for word in attributes.describe(each)]
    )


def _chooser(signature: Signature) -> Value:
    """`Signature.form_for`, in generated code."""
    operator, (*others, last) = signature.operator, signature.forms

    def choose(settings: Value) -> Value:
        choice = lift(FORMS.index((signature, last)))
        for form in reversed(others):
            suits = lift(True)
            for name, wanted in form.when:
                found = Record(Encoded, settings)[position := operator.position(name)]
                if wanted is None:
                    suits &= found.count == ABSENT
                else:
                    suits &= found.values[0] == attributes.encode(operator.attributes[position], wanted)
            choice = select(suits, FORMS.index((signature, form)), choice)
        return choice

    return define(choose, INT64, ADDRESS)


def _callbacks(resolve: Resolver) -> dict[str, Value]:
    def field(name: str, dtype: DType) -> Value:
        return define(lambda op: getattr(Record(_CustomOp, op), name), dtype, ADDRESS)

    def port(side: str, name: str) -> Value:
        def get(op: Value, index: Value) -> Value:
            return getattr(Record(_Port, getattr(Record(_CustomOp, op), side))[index], name).to(INT32)

        return define(get, INT32, ADDRESS, INT64)

    def always(number: int) -> Value:
        return define(lambda: number, INT64)

    def destroy(kernel: Value) -> None:
        libc("free", None, kernel)

    zero = always(0)
    return {
        "GetExecutionProviderType": zero,  # the CPU
        "GetInputType": port("inputs", "element_type"),
        "GetInputTypeCount": field("input_count", INT64),
        "GetOutputType": port("outputs", "element_type"),
        "GetOutputTypeCount": field("output_count", INT64),
        "KernelDestroy": define(destroy, None, ADDRESS),
        "GetInputCharacteristic": port("inputs", "optional"),
        "GetOutputCharacteristic": port("outputs", "optional"),
        "GetInputMemoryType": zero,
        **dict.fromkeys((name for name in _CALLBACKS if name.startswith("GetVariadic")), zero),
        "CreateKernelV2": define(lambda *arguments: _create(resolve, *arguments), ADDRESS, *[ADDRESS] * 4),
        "KernelComputeV2": define(_compute, ADDRESS, ADDRESS, ADDRESS),
        "GetStartVersion": always(DOMAIN_VERSION),
        "GetEndVersion": always(2**31 - 1),
    }


def _create(resolve: Resolver, address: Value, table: Value, info: Value, result: Value) -> Pointer:
    op, api, kernel = Record(_CustomOp, address), Api(table), Record(_Kernel)
    for index in loop(op.attribute_count):
        description = Record(attributes.Description, op.attributes)[index]
        status = attributes.read(api, info, Pointer(op.name), description, kernel.settings[index])
        with when(status.present):
            leave(status)
    kernel.api, kernel.input_count = table, op.input_count
    kernel.code = resolve(call(op.choose, INT64, kernel.settings.address))
    lasting = Pointer(libc("malloc", ADDRESS, sizeof(_Kernel)))
    with when(~Pointer(kernel.code).present | ~lasting.present):
        libc("free", None, lasting)
        leave(api.error(text("onnxnorm could not make a kernel: compiling failed or memory ran out")))
    Pointer(result, ADDRESS)[0] = libc("memcpy", ADDRESS, lasting, kernel.address, sizeof(_Kernel))
    return Pointer(None)


def _compute(address: Value, context: Value) -> Pointer:
    kernel, run = Record(_Kernel, address), Record(_Run)
    api, request, null = Api(kernel.api), run.call, Pointer(None).address
    run.api, run.status = kernel.api, null
    request.settings, request.context = kernel.settings.address, context
    request.parallel_for = api.table[Slot.KernelContext_ParallelFor]
    request.output, request.caller = (
        define(_output, None, ADDRESS, INT64, ADDRESS, INT64, ADDRESS),
        run.address,
    )
    value, data, dims, rank = stack(ADDRESS), stack(ADDRESS), stack(ADDRESS), stack(INT64)
    for index in loop(kernel.input_count):
        data[0], dims[0], rank[0] = null, null, ABSENT
        api.check(Slot.KernelContext_GetInput, context, index, value)
        with when(Pointer(value[0]).present):
            api.check(Slot.GetTensorElementTypeAndShapeDataReference, value[0], stack(INT32), dims, rank)
            api.check(Slot.GetTensorMutableData, value[0], data)
        tensor = request.inputs[index]
        tensor.data, tensor.dims, tensor.rank = data[0], dims[0], rank[0]
    failed = call(kernel.code, INT64, request.address) != 0
    with when(failed & ~Pointer(run.status).present):
        run.status = api.error(request.message).address
    return Pointer(run.status)


def _output(address: Value, index: Value, dims: Value, rank: Value, data: Value) -> None:
    run, value = Record(_Run, address), stack(ADDRESS)
    api = Api(run.api)
    with when(~Pointer(run.status).present):
        run.status = api(Slot.KernelContext_GetOutput, run.call.context, index, dims, rank, value).address
        filled = Dims(Pointer(dims, INT64), rank).product() != 0
        with when(~Pointer(run.status).present & Pointer(value[0]).present & filled):
            run.status = api(Slot.GetTensorMutableData, value[0], data).address
