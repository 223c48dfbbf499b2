"""The CPUs that code is generated for."""

import ctypes
import sys
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm


class Target(NamedTuple):
    name: str
    architecture: str
    features: tuple[str, ...]  # in LLVM's spelling
    vector_bytes: int
    base: str = ""
    """A plainer target with the same floating-point code, whose tables serve where this has no row."""

    @property
    def lineage(self) -> list["Target"]:
        """Itself, then each plainer one."""
        return [self, *(TARGETS[self.base].lineage if self.base else ())]

    @property
    def converts_float16(self) -> bool:
        return "f16c" in self.features or "neon" in self.features


HWCAP, HWCAP_DOTPROD = 16, 1 << 20
"""Linux lists the dot-product instructions in its auxiliary vector. Other systems' CPUs have them."""
_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq")

# Best first: a CPU takes the first row whose features it has.
TARGETS = {
    target.name: target
    for target in (
        Target(
            "avx512amd", "x86_64", (*_AVX512, "avx512vnni", "sse4a"), 64, "avx512vnni"
        ),  # only AMD has SSE4a
        Target("avx512vnni", "x86_64", (*_AVX512, "avx512vnni"), 64, "avx512"),
        Target("avx512", "x86_64", _AVX512, 64),
        Target("avx2vnni", "x86_64", (*_AVX2, "avxvnni"), 32, "avx2"),
        Target("avx2", "x86_64", _AVX2, 32),
        Target("generic", "x86_64", (), 16),
        Target("neondot", "aarch64", ("neon", "dotprod"), 16, "neon"),
        Target("neon", "aarch64", ("neon",), 16),
    )
}


def host_triple() -> str:
    """On Windows it is MinGW's, whose objects both the process and Zig can link."""
    return llvm.get_process_triple().replace("windows-msvc", "windows-gnu")


def host_architecture() -> str:
    return host_triple().split("-")[0].replace("arm64", "aarch64")


@cache
def host_targets() -> tuple[Target, ...]:
    """The targets that this machine can execute, best first."""
    # Every aarch64 CPU has NEON, though LLVM does not list it on all systems.
    present = {"neon"} | {name for name, has in llvm.get_host_cpu_features().items() if has}
    if host_architecture() == "aarch64" and (
        sys.platform != "linux" or ctypes.CDLL(None).getauxval(HWCAP) & HWCAP_DOTPROD
    ):
        present.add("dotprod")
    return tuple(
        target
        for target in TARGETS.values()
        if target.architecture == host_architecture() and present.issuperset(target.features)
    )
