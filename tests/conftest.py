import os
import re

import numpy as np
import pytest

import onnxnorm
from onnxnorm.jit.targets import TARGETS, host_targets
from onnxnorm.runtime import compiled
from onnxnorm.runtime.compiled import use_target

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as onnxruntime starts, which is later
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers, which share the cores
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of many child processes compiles the package again


def pytest_addoption(parser):
    parser.addoption("--library", help="give sessions this stand-alone library instead of the plugin")


def pytest_configure(config):
    # Not the user's own, and kept between runs, as compiling takes a while.
    os.environ.setdefault("ONNXNORM_CACHE", str(config.rootpath / ".pytest_cache" / "onnxnorm"))
    if library := config.getoption("--library"):
        onnxnorm.register = lambda options: options.register_custom_ops_library(library)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI a missing tool must not pass for success. Only the CPU or the system is an excuse."""
    report = yield
    if report.skipped and os.environ.get("CI") and not re.search("this (CPU|system)", str(report.longrepr)):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def same_numbers_in_any_order(request):
    """What a module's generator gives a test must not depend on which tests its worker ran before."""
    if isinstance(generator := getattr(request.module, "RANDOM", None), np.random.Generator):
        generator.bit_generator.state = np.random.default_rng(0).bit_generator.state


@pytest.fixture(params=host_targets(), ids=lambda target: target.name)
def target(request):
    """Runs a test on each CPU target that this machine can execute."""
    use_target(request.param.name)
    yield request.param
    use_target(host_targets()[0].name)


def emulated():
    """Where the CPU lacks AVX-512, its tiles and steps run on pairs of AVX2 registers."""
    wide = [TARGETS[name] for name in ("avx512", "avx512amd") if TARGETS[name] not in host_targets()]
    return [each._replace(features=TARGETS["avx2"].features) for each in wide] * (
        TARGETS["avx2"] in host_targets()
    )


@pytest.fixture(params=[*host_targets(), *emulated()], ids=lambda target: target.name)
def any_tiles(request, monkeypatch, tmp_path):
    """Like `target`, and with the micro-kernels of some that this machine cannot execute."""
    if request.param not in host_targets():
        monkeypatch.setenv("ONNXNORM_CACHE", str(tmp_path))
        for each in request.param.lineage:
            monkeypatch.setitem(TARGETS, each.name, each._replace(features=request.param.features))
    monkeypatch.setattr(compiled, "_chosen", request.param)
