"""The types of elements."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from llvmlite import ir


@dataclass(frozen=True)
class DType:
    name: str
    """As NumPy has it."""
    kind: Literal["bool", "signed", "unsigned", "float", "address"]
    size: int
    """In bytes."""
    llvm: ir.Type = field(compare=False, repr=False)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def arithmetic(self) -> DType:
        """What it is in a register. The 16-bit floats exist only in memory."""
        return FLOAT32 if self.is_float and self.size == 2 else self


def _integer(name: str, size: int) -> DType:
    return DType(name, "unsigned" if name.startswith("u") else "signed", size, ir.IntType(8 * size))


BOOL = DType("bool", "bool", 1, ir.IntType(1))
INT8, INT16, INT32, INT64 = (_integer(f"int{8 * size}", size) for size in (1, 2, 4, 8))
UINT8, UINT16, UINT32 = (_integer(f"uint{8 * size}", size) for size in (1, 2, 4))
FLOAT16 = DType("float16", "float", 2, ir.HalfType())
BFLOAT16 = DType("bfloat16", "float", 2, ir.IntType(16))
FLOAT32 = DType("float32", "float", 4, ir.FloatType())
FLOAT64 = DType("float64", "float", 8, ir.DoubleType())
ADDRESS = DType("address", "address", 8, ir.PointerType())

_ALL = (BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, FLOAT16, BFLOAT16, FLOAT32, FLOAT64, ADDRESS)
DTYPES = {dtype.name: dtype for dtype in _ALL}
_BY_LLVM = {str(dtype.llvm): dtype for dtype in reversed(_ALL)}


def dtype_of(kind: ir.Type) -> DType:
    """LLVM's integers have no sign, and count as signed."""
    return _BY_LLVM.get(str(kind), ADDRESS)
