"""Connects the kernels to their callers: onnxruntime, in this process or through a library, and NumPy."""
