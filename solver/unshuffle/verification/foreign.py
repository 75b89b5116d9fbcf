"""Other tools may give a value the name of another. That must be told from a value that is wrong."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import onnx_ir as ir

from unshuffle.errors import MismatchError
from unshuffle.shapes.site import Facts
from unshuffle.verification.matching import Matching
from unshuffle.verification.runtime import upstream

# Each attempt gets past one more changed node, so after this many all that follows is given up at once.
_PATIENCE = 4


def misshapen(matching: Matching, facts: Mapping[ir.Value, Facts]) -> set[ir.Value]:
    """The values whose `facts` contradict those of their namesakes, which could not even be fed to them."""

    def differ(old: Facts, new: Facts) -> bool:
        if old.shape is None or new.shape is None:
            return False
        extents = zip(old.shape, new.shape, strict=False)
        clash = any(a != b and isinstance(a, int) and isinstance(b, int) for a, b in extents)
        return clash or len(old.shape) != len(new.shape) or new.dtype not in (None, old.dtype)

    cuts = matching.cuts.values()
    return {value for value, source, _ in cuts if differ(matching.facts[source], facts.get(value, Facts()))}


def reused(matching: Matching, failures: Mapping[ir.Value, str], attempt: int) -> set[ir.Value]:
    """The names to stop trusting, if a changed node may yet make up for each failure.

    Unchanged nodes can only dilute a difference, so one that reaches an output through them is an error,
    however small it has become.
    """
    doubted: set[ir.Value] = set()
    tainted: set[ir.Value] = set()
    for value, message in failures.items():
        spread = _downstream(value, lambda node: node in matching.unchanged and node.op_type != "Shape")
        # A region that was fed a value under a false name has not had its chance yet.
        was_misled = not tainted.isdisjoint(upstream([value], matching.cuts)[1])
        tainted |= spread
        if was_misled:
            continue
        if value not in matching.cuts or any(each.is_graph_output() for each in spread):
            raise MismatchError(message)
        doubted |= spread if attempt < _PATIENCE else _downstream(value, lambda node: True)
    return doubted


def _downstream(start: ir.Value, passes: Callable[[ir.Node], bool]) -> set[ir.Value]:
    found, pending = {start}, [start]
    while pending:
        fresh = {
            value for node in pending.pop().consumers() if passes(node) for value in node.outputs
        } - found
        found |= fresh
        pending += fresh
    return found
