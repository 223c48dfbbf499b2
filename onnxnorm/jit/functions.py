"""Defining and calling functions, and loops whose passes run on a thread pool."""

from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import NamedTuple, ParamSpec, TypeVar, cast

from llvmlite import ir

from .control import branch, loop
from .dtypes import ADDRESS, INT32, INT64, DType
from .memory import Pointer, stack
from .program import POINTER, WORD, Frame, builder, call_named, current_frame, current_program
from .values import Number, Value, lift, minimum, select

Argument = Value | Pointer | int | float
P = ParamSpec("P")
R = TypeVar("R")


def define(
    body: Callable[..., Argument | None],
    result: DType | None,
    *parameters: DType,
    exported_as: str | None = None,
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


def call(function: Value, result: DType | None, *arguments: Argument) -> Value:
    """Calls the C function at an address."""
    nodes = [_node(argument) for argument in arguments]
    signature = ir.FunctionType(_result_type(result), [node.type for node in nodes])
    # llvmlite reads the signature from a typed pointer, and would skip a plain cast to one.
    callee = builder().inttoptr(builder().ptrtoint(function.node, WORD), signature.as_pointer())
    return Value(builder().call(callee, nodes))


def libc(name: str, result: DType | None, *arguments: Argument, fixed: int | None = None) -> Value:
    """Calls the C library. `fixed` counts a variadic function's fixed parameters."""
    return Value(call_named(name, _result_type(result), [_node(argument) for argument in arguments], fixed))


def print_into(buffer: Pointer, size: Number, template: Pointer, *arguments: Argument) -> Value:
    """`snprintf`, giving the length of what fitted. Windows' does not end a text that it cuts short."""
    last = lift(size) - 1
    wanted = libc("snprintf", INT32, buffer, size, template, *arguments, fixed=3).to(INT64)
    buffer[last] = 0
    return select(wanted < 0, last, minimum(wanted, last))


def subroutine(body: Callable[P, R]) -> Callable[P, R]:
    """Emits `body` once, as a function of its own, and calls that wherever it is used.

    Its arguments are scalar Values and Pointers, alone or in tuples, named ones too. Anything else is
    known when compiling and, like their dtypes, makes a separate copy. It gives a Value or nothing.
    """

    @wraps(body)
    def invoke(*arguments: P.args, **_: P.kwargs) -> R:
        passed: list[Value] = []

        def outline(leaf: Value | Pointer) -> object:
            passed.append(leaf.address if isinstance(leaf, Pointer) else leaf)
            return type(leaf), leaf.dtype

        key, known = (body, _mapped(arguments, outline)), current_program().subroutines
        if key not in known:
            frame = Frame(_declare(body.__name__, None, [value.dtype for value in passed]))
            with frame.entered():
                nodes = iter(frame.function.args)

                def received(leaf: Value | Pointer) -> Value | Pointer:
                    node = next(nodes)
                    return (
                        Pointer(Value(node), leaf.dtype)
                        if isinstance(leaf, Pointer)
                        else Value(node, leaf.dtype)
                    )

                result = cast(Callable[..., Value | None], body)(*_mapped(arguments, received))
                leave(result)
            if result is not None:  # known only now that the body is written
                frame.function.ftype.return_type = frame.function.return_value.type = result.dtype.llvm
            known[key] = frame.function
        return cast(R, Value(builder().call(known[key], [value.node for value in passed])))

    return invoke


def _mapped(items: tuple[object, ...], change: Callable[[Value | Pointer], object]) -> tuple[object, ...]:
    changed = [
        change(item)
        if isinstance(item, Value | Pointer)
        else _mapped(item, change)
        if isinstance(item, tuple)
        else item
        for item in items
    ]
    return getattr(type(items), "_make", tuple)(changed)


class Pool(NamedTuple):
    """Someone else's threads: `run(context, task, count, 0, data)` calls `task(data, i)` for each i."""

    run: Value  # null if there are none
    context: Value


def parallel(pool: Pool, count: Number, worthwhile: Value) -> Iterator[Value]:
    """A loop whose passes are independent, and run on the pool if `worthwhile`.

    The body becomes a function with its own stack. It may use the scalars and pointers around it.
    """
    task = Frame(_declare("task", None, (ADDRESS, INT64)), parent=current_frame())
    with task.entered():
        yield Value(task.function.args[1])
        leave()
    surroundings = stack(INT64, len(task.captured))
    for slot, node in enumerate(task.captured):
        builder().store(node, (surroundings + slot).address.node)
    for threaded in branch(worthwhile & (lift(count) > 1) & Pointer(pool.run).present):
        if threaded:
            call(pool.run, ADDRESS, pool.context, _address_of(task.function), count, 0, surroundings)
        else:
            for index in loop(count):
                builder().call(task.function, [surroundings.address.node, index.node])


def _declare(
    name: str, result: DType | None, parameters: Sequence[DType], exported: bool = False
) -> ir.Function:
    module = current_program().module
    signature = ir.FunctionType(_result_type(result), [dtype.llvm for dtype in parameters])
    function = ir.Function(module, signature, name if exported else module.get_unique_name(name.strip("<>")))
    function.linkage = "" if exported else "internal"
    function.attributes.add("noinline")
    function.attributes.add("nounwind")  # Windows' unwinding tables cannot be linked at just any address
    return function


def _address_of(function: ir.Function) -> Value:
    return Value(ir.FormattedConstant(POINTER, function.get_reference()))


def _result_type(result: DType | None) -> ir.Type:
    return result.llvm if result else ir.VoidType()


def _node(argument: Argument) -> ir.Value:
    return (argument.address if isinstance(argument, Pointer) else lift(argument)).node
