"""What each operator means: its signature, its packed weight layouts and its body in standard ONNX."""
