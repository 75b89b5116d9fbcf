"""Sizes and layouts: the arithmetic that everything else is stated in. It knows nothing of ONNX."""
