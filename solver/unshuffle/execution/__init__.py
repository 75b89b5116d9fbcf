"""A check of plans that ONNX cannot express. It shares no code with the rules or the layout algebra."""

from unshuffle.execution.checking import check_plan

__all__ = ["check_plan"]
