"""What some tests need of the system."""

import sys

import pytest

needs_extensions = pytest.mark.skipif(
    sys.version_info >= (3, 14), reason="this system has no onnxruntime-extensions"
)
