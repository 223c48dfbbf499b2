import pytest
from hypothesis import HealthCheck, settings

from onnxnorm.jit.targets import host_targets
from onnxnorm.runtime.compiled import use_target

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(params=host_targets(), ids=lambda target: target.name)
def target(request):
    """Runs a test on each CPU target that this machine can execute."""
    use_target(request.param.name)
    yield request.param
    use_target(host_targets()[0].name)
