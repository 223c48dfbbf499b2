import os

import pytest

import onnxnorm
from onnxnorm.jit.targets import host_targets
from onnxnorm.runtime.compiled import use_target

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as onnxruntime starts, which is later


def pytest_addoption(parser):
    parser.addoption("--library", help="give sessions this stand-alone library instead of the plugin")


def pytest_configure(config):
    if library := config.getoption("--library"):
        onnxnorm.register = lambda options: options.register_custom_ops_library(library)


@pytest.fixture(params=host_targets(), ids=lambda target: target.name)
def target(request):
    """Runs a test on each CPU target that this machine can execute."""
    use_target(request.param.name)
    yield request.param
    use_target(host_targets()[0].name)
