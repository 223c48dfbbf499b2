"""The operators' code in this process, compiled when first needed."""

from functools import cache

from ..jit import Target, load
from ..jit.targets import host_targets
from ..ops.schema import Form
from ..support.errors import OnnxNormError
from ..support.forking import no_fork
from .operators import code_for
from .signatures import Signature, Variant

_addresses: dict[Variant, int] = {}
_chosen: Target | None = None


def target() -> Target:
    return _chosen or _best_target()


@cache
def _best_target() -> Target:
    with no_fork:
        if not host_targets():
            raise OnnxNormError("the native kernels need an x86-64 or aarch64 CPU")
        return host_targets()[0]


def use_target(name: str) -> None:
    """Makes later sessions and calls use that target rather than the best one."""
    global _chosen
    available = {each.name: each for each in host_targets()}
    if name not in available:
        raise OnnxNormError(f"this CPU cannot run the target {name!r}, only {', '.join(available)}")
    _chosen = available[name]


def address_of(signature: Signature, form: Form) -> int:
    variant = signature.variant(form, target())
    with no_fork:
        if variant not in _addresses:
            _addresses[variant] = load(code_for(variant), variant.symbol)
    return _addresses[variant]
