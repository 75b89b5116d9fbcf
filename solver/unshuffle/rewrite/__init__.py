"""Writing an assignment back as standard ONNX, where each value has its physical shape."""
