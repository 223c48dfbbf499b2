"""Scalars and vectors, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir

from .dtypes import BOOL, FLOAT64, INT32, INT64, DType, dtype_of
from .program import builder, call_named, current_frame

Number: TypeAlias = "Value | int | float"


def llvm_type(dtype: DType, lanes: int = 0) -> ir.Type:
    return ir.VectorType(dtype.llvm, lanes) if lanes else dtype.llvm


def _arithmetic(on_integers: str, on_floats: str = "", reflected: bool = False) -> Callable[..., Value]:
    def operator(self: Value, other: Number) -> Value:
        left, right = _alike(other, self) if reflected else _alike(self, other)
        if left.is_float:  # `contract` lets a * b + c become one instruction, and allows nothing else
            return Value(getattr(builder(), on_floats)(left.node, right.node, flags=("contract",)))
        return Value(getattr(builder(), on_integers)(left.node, right.node), left.dtype)

    return operator


def _comparison(symbol: str) -> Callable[..., Any]:
    def operator(self: Value, other: Number) -> Value:
        left, right = _alike(self, other)
        on_floats = builder().fcmp_unordered if symbol == "!=" else builder().fcmp_ordered
        on_integers = builder().icmp_unsigned if left.dtype.kind == "unsigned" else builder().icmp_signed
        return Value((on_floats if left.is_float else on_integers)(symbol, left.node, right.node))

    return operator


class Value:
    """A scalar, or a vector of `lanes` elements. `//`, `%` and `>>` take integers of at least 0."""

    def __init__(self, node: ir.Value, dtype: DType | None = None) -> None:
        self._node = node
        self._owner = None if isinstance(node, ir.Constant | ir.GlobalValue) else current_frame()
        self.lanes: int = node.type.count if isinstance(node.type, ir.VectorType) else 0
        self.dtype: DType = dtype or dtype_of(node.type.element if self.lanes else node.type)

    @property
    def node(self) -> ir.Value:
        return current_frame().reach(self._node, self._owner) if self._owner else self._node

    @property
    def is_float(self) -> bool:
        return self.dtype.is_float

    @property
    def suffix(self) -> str:
        """The type, as the names of LLVM's intrinsics spell it."""
        element = f"{'f' if self.is_float else 'i'}{8 * self.dtype.size}"
        return f"v{self.lanes}{element}" if self.lanes else element

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__ = _arithmetic("sub", "fsub")
    __rsub__ = _arithmetic("sub", "fsub", reflected=True)
    __truediv__ = _arithmetic("", "fdiv")
    __rtruediv__ = _arithmetic("", "fdiv", reflected=True)
    __floordiv__ = _arithmetic("udiv")
    __rfloordiv__ = _arithmetic("udiv", reflected=True)
    __mod__ = _arithmetic("urem")
    __and__ = __rand__ = _arithmetic("and_")
    __or__ = __ror__ = _arithmetic("or_")
    __lshift__ = _arithmetic("shl")
    __rlshift__ = _arithmetic("shl", reflected=True)
    __rshift__ = _arithmetic("lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    __eq__ = _comparison("==")
    __ne__ = _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("a Value is known only when the code runs: use when() or select()")

    def __neg__(self) -> Value:
        return Value(builder().fneg(self.node)) if self.is_float else 0 - self

    def __invert__(self) -> Value:
        return Value(builder().xor(self.node, lift(-1, self.dtype, self.lanes).node), self.dtype)

    def __abs__(self) -> Value:
        return self._intrinsic("fabs")

    def times(self, other: Number) -> Value:
        """A product that is rounded on every CPU, and never fused with an addition."""
        left, right = _alike(self, other)
        return Value(builder().fmul(left.node, right.node))

    def signed_shift(self, bits: int) -> Value:
        """To the right."""
        return Value(builder().ashr(self.node, lift(bits, self.dtype, self.lanes).node), self.dtype)

    def sqrt(self) -> Value:
        return self._intrinsic("sqrt")

    def to(self, dtype: DType) -> Value:
        """The same number in another type."""
        if dtype == self.dtype:
            return self
        widens, unsigned = self.dtype == BOOL or dtype.size > self.dtype.size, self.dtype.kind != "signed"
        if self.is_float and dtype.is_float:
            cast = "fpext" if widens else "fptrunc"
        elif self.is_float:
            cast = "fptoui" if dtype.kind == "unsigned" else "fptosi"
        elif dtype.is_float:
            cast = "uitofp" if unsigned else "sitofp"
        else:
            cast = "trunc" if not widens else "zext" if unsigned else "sext"
        return Value(getattr(builder(), cast)(self.node, llvm_type(dtype, self.lanes)), dtype)

    def view(self, dtype: DType) -> Value:
        """The same bits as another type."""
        lanes = self.lanes * self.dtype.size // dtype.size
        return Value(builder().bitcast(self.node, llvm_type(dtype, lanes)), dtype)

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        """Picks lanes by number, from this vector followed by `other`."""
        indices = ir.Constant(llvm_type(INT32, len(order)), list(order))
        return Value(
            builder().shuffle_vector(self.node, (self if other is None else other).node, indices), self.dtype
        )

    def fold(self, combine: Callable[[Value, Value], Value] = __add__, lanes: int = 0) -> Value:
        """Combines the two halves of a vector until `lanes` are left; by default, adds it up to a scalar."""
        if self.lanes == lanes:
            return self
        if self.lanes == 1:
            return Value(builder().extract_element(self.node, INT32.llvm(0)), self.dtype)
        half = self.lanes // 2
        return combine(self.shuffle(range(half)), self.shuffle(range(half, 2 * half))).fold(combine, lanes)

    def opaque(self) -> Value:
        """The same integer or address, about which the optimiser knows nothing."""
        signature = ir.FunctionType(self.node.type, [self.node.type])
        nothing = ir.InlineAsm(signature, "", "=r,0")
        return Value(builder().call(nothing, [self.node], attrs=("readnone", "nounwind")))

    def any(self) -> Value:
        if not self.lanes:
            return self
        return Value(call_named(f"llvm.vector.reduce.or.v{self.lanes}i1", BOOL.llvm, [self.node]))

    def _intrinsic(self, name: str) -> Value:
        return Value(call_named(f"llvm.{name}.{self.suffix}", self.node.type, [self.node]))


class _Splat(ir.FormattedConstant):
    """A constant vector that is written in one word, however many lanes it has."""

    def __init__(self, kind: ir.VectorType, element: ir.Constant) -> None:
        self.type, self.constant = kind, f"splat ({element})"

    def __str__(self) -> str:
        return f"{self.type} {self.constant}"


def lift(number: Number, dtype: DType | None = None, lanes: int = 0) -> Value:
    """`number` as a Value of `dtype`, repeated over `lanes` if it is a scalar."""
    if not isinstance(number, Value):
        dtype = dtype or {bool: BOOL, int: INT64, float: FLOAT64}.get(type(number), INT64)
        element = dtype.llvm(float(number) if dtype.is_float else int(number))
        if not lanes:
            return Value(element, dtype)
        return Value(_Splat(llvm_type(dtype, lanes), element), dtype)
    number = number.to(dtype or number.dtype)
    if number.lanes or not lanes:
        return number
    empty = ir.Constant(llvm_type(number.dtype, lanes), None)
    first = builder().insert_element(empty, number.node, INT32.llvm(0))
    return Value(
        builder().shuffle_vector(first, empty, ir.Constant(llvm_type(INT32, lanes), None)), number.dtype
    )


def _alike(left: Number, right: Number, lanes: int = 0) -> tuple[Value, Value]:
    """Both as one type: a Python number takes the other's dtype, and a scalar spreads over a vector."""
    values = [number for number in (left, right) if isinstance(number, Value)] or [lift(left)]
    assert values[0].dtype == values[-1].dtype, f"{values[0].dtype} meets {values[-1].dtype}"
    lanes = max(lanes, values[0].lanes, values[-1].lanes)
    return lift(left, values[0].dtype, lanes), lift(right, values[0].dtype, lanes)


def select(condition: Value, if_true: Number, if_false: Number) -> Value:
    chosen, other = _alike(if_true, if_false, condition.lanes)
    return Value(builder().select(condition.node, chosen.node, other.node), chosen.dtype)


def minimum(value: Number, limit: Number) -> Value:
    """The smaller of the two; NaN if `value` is."""
    value, limit = _alike(value, limit)
    return select(limit < value, limit, value)


def maximum(value: Number, limit: Number) -> Value:
    """The larger of the two; NaN if `value` is."""
    value, limit = _alike(value, limit)
    return select(limit > value, limit, value)


def clamp(value: Number, lowest: Number, highest: Number) -> Value:
    return minimum(maximum(value, lowest), highest)


def ceil_div(count: Number, size: Number) -> Value:
    return (lift(count) + (size - 1)) // size


def round_up(count: Number, multiple: Number) -> Value:
    return ceil_div(count, multiple) * multiple
