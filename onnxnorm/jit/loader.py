"""Links machine code into this process."""

import ctypes
import sys
from functools import cache
from itertools import count

import llvmlite.binding as llvm

from .targets import host_triple

WINDOWS_IMPORTS = {
    **{name: ("msvcrt", name) for name in ("malloc", "free", "memcpy", "memmove", "memset", "strcmp")},
    "snprintf": ("msvcrt", "_snprintf"),
    "___chkstk_ms": ("ntdll", "__chkstk"),
}
"""The library and the export for each. A process has several C libraries, and the newer lack `snprintf`."""

_serial_numbers = count()


def entry_of(function: "ctypes._PointerLike") -> int:
    """Its address, which for a callback is valid as long as that is kept."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def load(code: bytes, symbol: str, **imports: int) -> int:
    """The address of `symbol`, valid for good. The code may call the C library and `imports`."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if sys.platform == "win32":
        return _load_on_windows(code, symbol, imports)
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(symbol)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    library = builder.link(_linker(), f"program{next(_serial_numbers)}")
    library.detach()  # onnxruntime may call the code until the process ends
    return library[symbol]


@cache
def _linker() -> llvm.LLJIT:
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def _load_on_windows(code: bytes, symbol: str, imports: dict[str, int]) -> int:
    """JITLink is not to be had there, and only this other linker keeps code within reach of its constants."""
    for name, (dll, export) in WINDOWS_IMPORTS.items():
        llvm.add_symbol(name, entry_of(ctypes.CDLL(dll)[export]))
    for name, address in imports.items():
        llvm.add_symbol(name, address)
    machine = llvm.Target.from_triple(host_triple()).create_target_machine(codemodel="small")  # or ELF
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, use_lmm=True)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address(symbol)
    engine.detach()
    return address
