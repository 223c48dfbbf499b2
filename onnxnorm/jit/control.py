"""Branches and loops that are decided when the generated code runs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from .memory import Variable
from .program import builder
from .values import Number, Value, lift


@contextmanager
def when(condition: Value, rarely: bool = False) -> Iterator[None]:
    before = builder().block
    with builder().if_then(condition.node):
        if rarely:
            before.terminator.set_weights([1, 10_000])
        yield


def branch(condition: Value) -> Iterator[bool]:
    """Yields True to write the code for when `condition` holds, then False for when it does not."""
    with builder().if_else(condition.node) as arms:
        for holds, arm in zip((True, False), arms, strict=True):
            with arm:
                yield holds


def choose(condition: Value, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
    """Like `select`, but computes only the value that is chosen."""
    arms = [((if_true if holds else if_false)(), builder().block) for holds in branch(condition)]
    merged = builder().phi(arms[0][0].node.type)
    for value, block in arms:
        merged.add_incoming(value.node, block)
    return Value(merged, arms[0][0].dtype)


def cases(value: Value, options: Iterable[int]) -> Iterator[int]:
    """Yields each option to write the code for when `value` equals it. Any other value runs nothing."""
    end = builder().append_basic_block()
    switch = builder().switch(value.node, end)
    for option in options:
        block = builder().append_basic_block()
        switch.add_case(lift(option, value.dtype).node, block)
        builder().position_at_end(block)
        yield option
        builder().branch(end)
    builder().position_at_end(end)


@contextmanager
def loop_while(condition: Callable[[], Value]) -> Iterator[None]:
    test, body, end = (builder().append_basic_block() for _ in range(3))
    builder().branch(test)
    builder().position_at_end(test)
    builder().cbranch(condition().node, body, end)
    builder().position_at_end(body)
    yield
    builder().branch(test)
    builder().position_at_end(end)


def loop(start: Number, stop: "Number | None" = None, step: Number = 1) -> Iterator[Value]:
    """Counts upwards like `range`."""
    counter = Variable(0 if stop is None else start)
    with loop_while(lambda: counter.value < (start if stop is None else stop)):
        index = counter.value
        yield index
        counter.value = Value(builder().add(index.node, lift(step).node, flags=("nsw",)))


def groups(count: Value, size: int) -> Iterator[list[Value]]:
    """Counts up to `count`, `size` numbers at a time, and then singly."""
    grouped = count // size * size
    for first in loop(0, grouped, size):
        yield [first + index for index in range(size)]
    for index in loop(grouped, count) if size > 1 else ():
        yield [index]
