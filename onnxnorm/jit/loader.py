"""Links machine code into this process."""

from functools import cache
from itertools import count

import llvmlite.binding as llvm

_serial_numbers = count()


def load(code: bytes, symbol: str, **imports: int) -> int:
    """The address of `symbol`, valid for good. The code may call the C library and `imports`."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(symbol)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    library = builder.link(_linker(), f"program{next(_serial_numbers)}")
    library.detach()  # onnxruntime may call the code until the process ends
    return library[symbol]


@cache
def _linker() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
