"""Links machine code into this process."""

import ctypes
import sys
from functools import cache
from itertools import count

import llvmlite.binding as llvm

_serial_numbers = count()


def load(code: bytes, symbol: str, **imports: int) -> int:
    """The address of `symbol`, valid for good. The code may call the C library and `imports`."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(symbol)
    for name, address in (_from_windows() | imports).items():
        builder.import_symbol(name, address)
    library = builder.link(_linker(), f"program{next(_serial_numbers)}")
    library.detach()  # onnxruntime may call the code until the process ends
    return library[symbol]


def _from_windows() -> dict[str, int]:
    """A process there has several C libraries, and the current one exports no `snprintf`."""
    if sys.platform != "win32":
        return {}
    names = ("malloc", "free", "memcpy", "memmove", "memset", "strcmp")
    functions = {name: ctypes.cdll.ucrtbase[name] for name in names}
    functions |= {"snprintf": ctypes.pythonapi.PyOS_snprintf, "__chkstk": ctypes.cdll.ntdll["__chkstk"]}
    addresses = {name: ctypes.cast(each, ctypes.c_void_p).value or 0 for name, each in functions.items()}
    return addresses | {"_fltused": addresses["malloc"]}  # never read, but it has to exist


@cache
def _linker() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32", suppress_errors=True)
