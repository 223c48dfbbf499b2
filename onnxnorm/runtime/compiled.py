"""The operators' code in this process, compiled when first needed."""

import os
import threading

from ..errors import OnnxNormError
from ..jit import Target, load
from ..jit.targets import host_targets
from .operators import code_for
from .signatures import Signature, Variant

_addresses: dict[Variant, int] = {}
_chosen: Target | None = None

# A fork waits for a compilation to end: the child would otherwise inherit LLVM's locks, held for ever.
compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release
    )


def target() -> Target:
    if not host_targets():
        raise OnnxNormError("the native kernels need Linux or macOS on x86-64 or aarch64")
    return _chosen or host_targets()[0]


def use_target(name: str) -> None:
    """Makes later sessions and calls use that target rather than the best one."""
    global _chosen
    available = {each.name: each for each in host_targets()}
    if name not in available:
        raise OnnxNormError(f"this CPU cannot run the target {name!r}, only {', '.join(available)}")
    _chosen = available[name]


def address_of(signature: Signature, choice: int) -> int:
    variant = signature.variant(choice, target())
    with compiling:
        if variant not in _addresses:
            _addresses[variant] = load(code_for(variant), variant.symbol)
    return _addresses[variant]
