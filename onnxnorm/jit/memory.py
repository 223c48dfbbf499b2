"""Pointers, variables, records and constants."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, Protocol

from llvmlite import ir

from .dtypes import ADDRESS, FLOAT64, INT8, INT16, INT32, INT64, DType
from .halves import narrow, widen
from .program import POINTER, builder, call_named, current_frame, current_program
from .values import Number, Value, lift, llvm_type, select

CACHE_LINE = 64


class Place(Protocol):
    """An index that knows how to read from a pointer, such as the lanes of a vector."""

    def load(self, pointer: Pointer) -> Value: ...


class Pointer:
    """The address of elements of `dtype`. 16-bit floats load as float32; a store converts its value."""

    def __init__(self, address: Value | None, dtype: DType = INT8) -> None:
        self.address = Value(ir.Constant(POINTER, None)) if address is None else address
        self.dtype = dtype
        self._is_half = dtype != dtype.arithmetic
        self._stored = INT16 if self._is_half else dtype

    @property
    def arithmetic(self) -> DType:
        """The dtype of what is loaded."""
        return self.dtype.arithmetic

    @property
    def present(self) -> Value:
        return self.address != Pointer(None).address

    def misalignment(self, alignment: int) -> Value:
        """The bytes since the last multiple of a power of two."""
        return self._number & alignment - 1

    def since(self, earlier: Pointer) -> Value:
        """The elements between them."""
        return (self._number - earlier._number) // self.dtype.size

    @property
    def _number(self) -> Value:
        return Value(builder().ptrtoint(self.address.node, INT64.llvm))

    def view(self, dtype: DType) -> Pointer:
        return Pointer(self.address, dtype)

    def opaque(self) -> Pointer:
        return Pointer(self.address.opaque(), self.dtype)

    def where(self, condition: Value, otherwise: Pointer) -> Pointer:
        return Pointer(select(condition, self.address, otherwise.address), self.dtype)

    def unless_null(self, elements: Number) -> Pointer:
        """So many elements further on. A pointer to what is absent stays null."""
        return (self + elements).where(self.present, self)

    def __add__(self, elements: Number) -> Pointer:
        offset = [lift(elements).node]
        return Pointer(
            Value(builder().gep(self.address.node, offset, source_etype=self._stored.llvm)), self.dtype
        )

    def __getitem__(self, index: Value | int | Place) -> Value:
        return (self + index).load() if isinstance(index, Value | int) else index.load(self)

    def __setitem__(self, index: Any, value: Number) -> None:
        if isinstance(index, Value | int):
            (self + index).store(value)
        else:
            index.store(self, value)

    def load(self, lanes: int = 0, mask: Value | None = None) -> Value:
        """Lanes that `mask` turns off are not touched, and read as zero."""
        kind, address = llvm_type(self._stored, lanes), self.address.node
        if mask is None:
            value = Value(builder().load(address, typ=kind, align=1), self._stored)
        else:
            zeros = lift(0, self._stored, lanes)
            arguments = [address, INT32.llvm(1), mask.node, zeros.node]
            value = Value(call_named(f"llvm.masked.load.{zeros.suffix}.p0", kind, arguments), self._stored)
        return widen(value, self.dtype) if self._is_half else value

    def store(self, value: Number, lanes: int = 0, mask: Value | None = None) -> None:
        value = self._as_stored(value, lanes)
        if mask is None:
            builder().store(value.node, self.address.node, align=1)
        else:
            arguments = [value.node, self.address.node, INT32.llvm(1), mask.node]
            call_named(f"llvm.masked.store.{value.suffix}.p0", ir.VoidType(), arguments)

    def stream(self, vector: Value, wanted: Value) -> None:
        """Stores past the caches if that is `wanted` and the vector covers whole lines; else as usual.

        Other threads see the result after the next atomic operation, such as ends any parallel loop.
        """
        vector, address = self._as_stored(vector), self.address.node
        alignment = min(CACHE_LINE, vector.lanes * self.dtype.size)
        aligned = wanted & (self.misalignment(alignment) == 0)
        with builder().if_else(aligned.node) as (streaming, cached):
            with streaming:
                hint = current_program().module.add_metadata([INT32.llvm(1)])
                builder().store(vector.node, address, align=alignment).set_metadata("nontemporal", hint)
            with cached:
                builder().store(vector.node, address, align=1)

    def _as_stored(self, value: Number, lanes: int = 0) -> Value:
        value = lift(value, self.arithmetic, lanes)
        return narrow(value, self.dtype) if self._is_half else value

    def fetch_add(self, amount: int) -> Value:
        """Atomic. It gives the old value."""
        address = builder().inttoptr(
            builder().ptrtoint(self.address.node, INT64.llvm), INT64.llvm.as_pointer()
        )
        return Value(builder().atomic_rmw("add", address, INT64.llvm(amount), "seq_cst"))

    def clear(self, elements: Number) -> None:
        arguments = [self.address.node, INT32.llvm(0), lift(elements * self.dtype.size).node]
        call_named("memset", POINTER, arguments)

    def prefetch(self, elements: int = 1, level: int = 2) -> None:
        """Asks for `elements` to be brought into the cache of that level. Any address is harmless."""
        flags = [INT32.llvm(flag) for flag in (0, 4 - level, 1)]  # to read, locality, data
        for offset in range(0, elements, CACHE_LINE // self.dtype.size):
            call_named("llvm.prefetch.p0", ir.VoidType(), [(self + offset).address.node, *flags])


def stack(dtype: DType, count: int = 1) -> Pointer:
    """Room for `count` elements, not initialised, until the function returns."""
    size = count * dtype.size
    alignment = CACHE_LINE if size >= CACHE_LINE else 8
    return Pointer(Value(current_frame().allocate(ir.ArrayType(INT8.llvm, size), alignment)), dtype)


class Variable:
    """A value that a loop or a branch changes."""

    def __init__(self, initial: Number) -> None:
        initial = lift(initial)
        self._dtype, self._lanes = initial.dtype, initial.lanes
        self._slot = Pointer(Value(current_frame().allocate(initial.node.type, 8)), initial.dtype)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._slot.load(self._lanes)

    @value.setter
    def value(self, value: Number) -> None:
        self._slot.store(value, self._lanes)


_FIELD_DTYPES: dict[type, DType] = {
    ctypes.c_char: INT8,
    ctypes.c_int64: INT64,
    ctypes.c_double: FLOAT64,
    ctypes.c_void_p: ADDRESS,
}


class Record:
    """A ctypes structure in memory, so that Python and generated code share one declaration of its layout.

    A number or address field reads as a Value, an array as a Pointer, and an array of structures as a Record.
    Indexing steps through an array of records.
    """

    _pointer: Pointer
    _layout: type[ctypes.Structure]

    def __init__(self, layout: type[ctypes.Structure], address: Value | None = None) -> None:
        """Without an address, the record is new and on the stack."""
        pointer = stack(INT8, ctypes.sizeof(layout)) if address is None else Pointer(address)
        vars(self).update(_pointer=pointer, _layout=layout, address=pointer.address)

    def __getitem__(self, index: Number) -> Record:
        return Record(self._layout, (self._pointer + index * ctypes.sizeof(self._layout)).address)

    def __getattr__(self, name: str) -> Any:
        kind, pointer = self._field(name)
        if not issubclass(kind, ctypes.Array):
            return pointer.view(_FIELD_DTYPES[kind])[0]
        if issubclass(kind._type_, ctypes.Structure):
            return Record(kind._type_, pointer.address)
        return pointer.view(_FIELD_DTYPES[kind._type_])

    def __setattr__(self, name: str, value: Number) -> None:
        kind, pointer = self._field(name)
        pointer.view(_FIELD_DTYPES[kind])[0] = value

    def _field(self, name: str) -> tuple[Any, Pointer]:
        kind = next(field[1] for field in self._layout._fields_ if field[0] == name)
        return kind, self._pointer + getattr(self._layout, name).offset


def text(string: str) -> Pointer:
    """A C string."""
    data = bytearray(string.encode() + b"\0")
    return Pointer(_global(ir.Constant(ir.ArrayType(INT8.llvm, len(data)), data)))


def constant_array(words: Sequence[int | Value | Pointer]) -> Pointer:
    """Integers and addresses that are known when linking, one 64-bit word each."""
    nodes = [(word.address if isinstance(word, Pointer) else lift(word)).node for word in words]
    return Pointer(_global(ir.Constant.literal_struct(nodes)), INT64)


def constant_table(numbers: Sequence[float], dtype: DType) -> Pointer:
    return Pointer(_global(ir.Constant(ir.ArrayType(dtype.llvm, len(numbers)), list(numbers))), dtype)


def static_word() -> Pointer:
    """An int64 that starts as 0 and lasts as long as the code."""
    return Pointer(_global(INT64.llvm(0), constant=False), INT64)


def _global(initial: ir.Constant, constant: bool = True) -> Value:
    module = current_program().module
    variable = ir.GlobalVariable(module, initial.type, module.get_unique_name("data"))
    variable.initializer, variable.global_constant, variable.type = initial, constant, POINTER
    variable.linkage = "private"
    return Value(variable)
