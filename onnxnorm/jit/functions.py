"""Defining and calling functions, and loops whose passes run on a thread pool."""

from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

from llvmlite import ir

from .control import branch, loop
from .memory import Pointer, stack
from .program import POINTER, WORD, Frame, builder, call_named, current_frame, current_program
from .values import TYPES, Number, Value, lift

Argument = Value | Pointer | int | float
P = ParamSpec("P")
R = TypeVar("R")


def define(
    body: Callable[..., Any], result: str | None, *parameters: str, exported_as: str | None = None
) -> Value:
    """The address of a C function, with those dtypes, that runs `body` and returns what it gives."""
    frame = Frame(_declare(exported_as or body.__name__, result, parameters, exported=bool(exported_as)))
    with frame.entered():
        leave(body(*map(Value, frame.function.args)))
    return _address_of(frame.function)


def external(name: str) -> Value:
    """The address of a function that another object file defines."""
    return _address_of(_declare(name, None, (), exported=True))


def leave(result: Argument | None = None) -> None:
    """Returns from the function being written."""
    kind = current_frame().function.ftype.return_type
    if result is None:
        builder().ret_void()
    else:
        builder().ret(kind(result) if isinstance(result, int) else _node(result))


def call(function: Value, result: str | None, *arguments: Argument) -> Value:
    """Calls the C function at an address."""
    nodes = [_node(argument) for argument in arguments]
    signature = ir.FunctionType(_result_type(result), [node.type for node in nodes])
    # llvmlite reads the signature from a typed pointer, and would skip a plain cast to one.
    callee = builder().inttoptr(builder().ptrtoint(function.node, WORD), signature.as_pointer())
    return Value(builder().call(callee, nodes))


def libc(name: str, result: str | None, *arguments: Argument, fixed: int | None = None) -> Value:
    """Calls the C library. `fixed` counts a variadic function's fixed parameters."""
    return Value(call_named(name, _result_type(result), [_node(argument) for argument in arguments], fixed))


def subroutine(body: Callable[P, R]) -> Callable[P, R]:
    """Emits `body` once, as a function of its own, and calls that wherever it is used.

    It takes Values and Pointers, and gives a Value or nothing. Each combination of dtypes is a separate copy.
    """

    @wraps(body)
    def invoke(*arguments: Value | Pointer) -> Value:
        key, known = (body, *(argument.dtype for argument in arguments)), current_program().subroutines
        if key not in known:
            dtypes = ["address" if isinstance(given, Pointer) else given.dtype for given in arguments]
            frame = Frame(_declare(body.__name__, None, dtypes))
            with frame.entered():
                parameters = [
                    Pointer(Value(node), given.dtype) if isinstance(given, Pointer) else Value(node)
                    for node, given in zip(frame.function.args, arguments, strict=True)
                ]
                result: Any = body(*parameters)  # type: ignore[call-arg, arg-type]
                leave(result)
            if result is not None:  # known only now that the body is written
                frame.function.ftype.return_type = frame.function.return_value.type = TYPES[result.dtype]
            known[key] = frame.function
        return Value(builder().call(known[key], [_node(argument) for argument in arguments]))

    return invoke  # type: ignore[return-value]


class Pool(NamedTuple):
    """Someone else's threads: `run(context, task, count, 0, data)` calls `task(data, i)` for each i."""

    run: Value  # null if there are none
    context: Value


def parallel(pool: Pool, count: Number, worthwhile: Value) -> Iterator[Value]:
    """A loop whose passes are independent, and run on the pool if `worthwhile`.

    The body becomes a function with its own stack. It may use the scalars and pointers around it.
    """
    task = Frame(_declare("task", None, ("address", "int64")), parent=current_frame())
    with task.entered():
        yield Value(task.function.args[1])
        leave()
    surroundings = stack("int64", len(task.captured))
    for slot, node in enumerate(task.captured):
        builder().store(node, (surroundings + slot).address.node)
    for threaded in branch(worthwhile & (lift(count) > 1) & Pointer(pool.run).present):
        if threaded:
            call(pool.run, "address", pool.context, _address_of(task.function), count, 0, surroundings)
        else:
            for index in loop(count):
                builder().call(task.function, [surroundings.address.node, index.node])


def _declare(name: str, result: str | None, parameters: Sequence[str], exported: bool = False) -> ir.Function:
    module = current_program().module
    signature = ir.FunctionType(_result_type(result), [TYPES[dtype] for dtype in parameters])
    function = ir.Function(module, signature, name if exported else module.get_unique_name(name.strip("<>")))
    function.linkage = "" if exported else "internal"
    function.attributes.add("noinline")
    return function


def _address_of(function: ir.Function) -> Value:
    return Value(ir.FormattedConstant(POINTER, function.get_reference()))


def _result_type(result: str | None) -> ir.Type:
    return TYPES[result] if result else ir.VoidType()


def _node(argument: Argument) -> Any:
    return (argument.address if isinstance(argument, Pointer) else lift(argument)).node
