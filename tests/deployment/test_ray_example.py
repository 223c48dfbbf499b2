"""The Ray example, on a cluster of this machine alone."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.deployment
def test_its_workers_run_on_our_kernels(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps it to the loopback address
    import ray

    cluster = ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=200 << 20)
    try:
        command = [sys.executable, "examples/ray_batch.py", "models/encoder.onnx", "--rows=256"]
        environment = os.environ | {"RAY_ADDRESS": cluster.address_info["gcs_address"]}
        result = subprocess.run(
            command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=200
        )
    finally:
        ray.shutdown()
    assert result.returncode == 0, result.stderr
    assert re.search(r"256 rows from [12] workers, each with [1-9]\d* nodes", result.stdout)
