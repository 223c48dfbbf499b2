"""Writes onnxnorm/runtime/relays/, so that no user needs a linker. It needs `pip install -e ".[link]"`.

They hold no part of onnxnorm's logic, so there is no reason to build them again but a new platform.
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from onnxnorm.jit import ADDRESS, TARGETS, Program, Value, call, define, static_word
from onnxnorm.runtime.linkers import ZIG, link, link_dll
from onnxnorm.runtime.relay import FOLDER, SETTER

# By the file's name: the target, LLVM's triple, Zig's, and the name that its linker wants.
PLATFORMS = {
    "x86_64-linux": ("generic", "x86_64-unknown-linux-gnu", "x86_64-linux-gnu", "relay.so"),
    "aarch64-linux": ("neon", "aarch64-unknown-linux-gnu", "aarch64-linux-gnu", "relay.so"),
    "x86_64-darwin": ("generic", "x86_64-apple-macosx11", "x86_64-macos.11.0", "relay.dylib"),
    "aarch64-darwin": ("neon", "arm64-apple-macosx11", "aarch64-macos.11.0", "relay.dylib"),
    "x86_64-win32": ("generic", "x86_64-pc-windows-gnu", "", "relay.dll"),
}


def relay(target: str, triple: str) -> Program:
    with Program(TARGETS[target], triple) as program:
        destination = static_word().view(ADDRESS)

        def relay_to(address: Value) -> None:
            destination[0] = address

        define(relay_to, None, ADDRESS, exported_as=SETTER)
        define(
            lambda *given: call(destination[0], ADDRESS, *given),
            *[ADDRESS] * 3,
            exported_as="RegisterCustomOps",
        )
    return program


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, (target, triple, platform, library) in PLATFORMS.items():
        with TemporaryDirectory() as folder:
            (code := Path(folder, "relay.o")).write_bytes(relay(target, triple).object_code())
            linker = (
                link_dll
                if "windows" in triple
                else partial(link, [*ZIG, "cc", "-target", platform, "-s", "-Os"])
            )
            linker(Path(folder, library), [code])
            (FOLDER / f"{name}.relay").write_bytes(Path(folder, library).read_bytes())
