"""Times onnxnorm beside its peers: `python -m benchmarks --help`."""
