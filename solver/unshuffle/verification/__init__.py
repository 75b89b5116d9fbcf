"""Evidence that two models compute the same values, from ONNX Runtime with its optimizations off."""

from unshuffle.verification.verdict import Verdict, compare

__all__ = ["Verdict", "compare"]
