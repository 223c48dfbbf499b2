"""One call of an operator, as its code sees it: inputs, attributes, outputs, scratch memory and errors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import Structure, c_int64, c_void_p
from functools import reduce
from operator import or_
from typing import NamedTuple

from ..jit import (
    ADDRESS,
    CACHE_LINE,
    INT64,
    DType,
    Number,
    Pointer,
    Pool,
    Record,
    Value,
    Variable,
    call,
    define,
    leave,
    libc,
    lift,
    loop_while,
    print_into,
    round_up,
    select,
    stack,
    subroutine,
    text,
    when,
)
from ..ops.schema import MAX_RANK
from .abi import ABSENT, MESSAGE_BYTES, Call, Encoded
from .shapes import Dims
from .signatures import Variant


class Tensor(NamedTuple):
    name: str
    data: Pointer  # null if the tensor is absent, and perhaps if it is empty
    dims: Dims

    @property
    def given(self) -> Value:
        return self.dims.rank != ABSENT


class _Scratch(Structure):
    """The cache line before each allocation."""

    _fields_ = (
        ("previous", c_void_p),
        ("destination", c_void_p),  # the output that it stands in for, if any
        ("size", c_int64),
    )


def format_into(message: Pointer, template: str, *values: Value | Pointer | Dims) -> None:
    """Writes `template` with each `{}` replaced by a number, a C string or a shape."""
    arguments = [value.text() if isinstance(value, Dims) else value for value in values]
    fields = (
        "%s" if isinstance(value, Pointer) else "%g" if value.is_float else "%lld" for value in arguments
    )
    print_into(message, MESSAGE_BYTES, text(template.format(*fields)), *arguments)


class Node:
    def __init__(self, variant: Variant, address: Value) -> None:
        self.form, self.signature, self.operator = variant.form, variant.signature, variant.signature.operator
        self._call = Record(Call, address)
        self.pool = Pool(self._call.parallel_for, self._call.context)
        self._refused = Variable(0)
        revision = self.number("revision")
        newest = self.operator.revision
        complaint = f"revision is {{}}, expected at most {newest}: upgrade onnxnorm"
        self.require((revision >= 1) & (revision <= newest), complaint, revision)
        self.inputs = [self._input(index) for index in range(len(self.operator.inputs))]

    def __getitem__(self, port: str) -> Tensor:
        return next(tensor for tensor in self.inputs if tensor.name == port)

    def _input(self, index: int) -> Tensor:
        name, record = self.operator.inputs[index].name, self._call.inputs[index]
        self.require(
            record.rank <= MAX_RANK,
            f"{{}} has rank {{}}, expected at most {MAX_RANK}",
            text(name),
            record.rank,
        )
        data = Pointer(record.data, self.signature.input_dtypes[index])
        return Tensor(name, data, Dims(Pointer(record.dims, INT64), record.rank))

    def _setting(self, name: str) -> Record:
        return Record(Encoded, self._call.settings)[self.operator.position(name)]

    def has(self, name: str) -> Value:
        return self._setting(name).count != ABSENT

    def number(self, name: str, dtype: DType = INT64) -> Value:
        return self._setting(name).values.view(dtype)[0]

    def numbers(self, name: str) -> Dims:
        return Dims(self._setting(name).values, self._setting(name).count)

    def output(self, name: str, dims: Dims) -> Pointer:
        """Null if the output is not asked for, or empty. It never overlaps an input."""
        index = [port.name for port in self.operator.outputs].index(name)
        data = stack(ADDRESS)
        data[0] = Pointer(None).address
        call(self._call.output, None, self._call.caller, index, *dims, data)
        output, count = Pointer(data[0], self.signature.output_dtypes[index]), dims.product()
        # With IOBinding a caller may have it written over an input, which a kernel would still be reading.
        shared = reduce(or_, (_overlap(output, count, tensor.data, *tensor.dims) for tensor in self.inputs))
        return self.allocate(output.dtype, select(shared, count, 0), output).where(shared, output)

    def require(self, condition: Value, complaint: str, *values: Value | Pointer | Dims) -> None:
        with when(~condition, rarely=True):
            format_into(self._call.message, f"{self.operator.name}: {complaint}", *values)
            leave(1)

    def require_shape(self, tensor: Tensor, expected: Dims) -> None:
        """If the tensor is given."""
        matches = ~tensor.given | tensor.dims.equals(expected)
        self.require(matches, "{} has shape {}, expected {}", text(tensor.name), tensor.dims, expected)

    def done_if(self, condition: Value) -> None:
        with when(condition):
            leave(0)

    def allocate(self, dtype: DType, count: Number, destination: Pointer | None = None) -> Pointer:
        """Null for no elements. At the end of the call it is freed, and first copied to any `destination`."""
        size, start = lift(count) * dtype.size, Variable(Pointer(None).address)
        with when(size > 0):
            block = self._heap(size + CACHE_LINE)
            self.require_memory()
            header = Record(_Scratch, block.address)
            header.previous, header.size = self._call.scratch, size
            header.destination = (destination or Pointer(None)).address
            self._call.scratch, start.value = block.address, (block + CACHE_LINE).address
        return Pointer(start.value, dtype)

    @contextmanager
    def borrow(self, dtype: DType, count: Number) -> Iterator[Pointer]:
        block = self._heap(lift(count) * dtype.size)
        with when(block.present):
            yield block.view(dtype)
            _free(block)

    def require_memory(self) -> None:
        self.require(self._refused.value == 0, "no memory for {} bytes of scratch space", self._refused.value)

    def _heap(self, size: Value) -> Pointer:
        block = Pointer(_on_cache_line(size))
        with when(~block.present, rarely=True):
            self._refused.value = size
        return block


@subroutine
def _on_cache_line(size: Value) -> Value:
    """Whole lines, after a word that holds what `malloc` gave. Windows has no `aligned_alloc`."""
    given = Pointer(libc("malloc", ADDRESS, round_up(size, CACHE_LINE) + CACHE_LINE))
    start = given.unless_null(CACHE_LINE - given.misalignment(CACHE_LINE))
    with when(given.present):
        start.view(ADDRESS)[-1] = given.address
    return start.address


def _free(block: Pointer) -> None:
    libc("free", None, block.view(ADDRESS)[-1])


@subroutine
def _overlap(output: Pointer, count: Value, data: Pointer, sizes: Pointer, rank: Value) -> Value:
    end = data + Dims(sizes, rank).product()
    return (
        output.present
        & data.present
        & (output.address < end.address)
        & (data.address < (output + count).address)
    )


def define_operator(variant: Variant, body: Callable[[Node], object]) -> None:
    """Exports `variant.symbol`, which follows `abi.Call`."""

    def compute(address: Value) -> int:
        node = Node(variant, address)
        body(node)
        node.require_memory()
        return 0

    def compute_and_free(address: Value) -> Value:
        record = Record(Call, address)
        record.scratch = Pointer(None).address
        failed = call(define(compute, INT64, ADDRESS), INT64, address)
        with loop_while(lambda: Pointer(record.scratch).present):
            block, header = Pointer(record.scratch), Record(_Scratch, record.scratch)
            with when(Pointer(header.destination).present & (failed == 0)):
                libc("memcpy", ADDRESS, header.destination, block + CACHE_LINE, header.size)
            record.scratch = header.previous
            _free(block)
        return failed

    define(compute_and_free, INT64, ADDRESS, exported_as=variant.symbol)
