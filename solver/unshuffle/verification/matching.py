"""Which values of the optimized model claim to hold which of the original, and which claims need a run.

The argument is an induction over the optimized graph: an unchanged node that reads the original's values
gives the original's values, so only the others are run, each on the original's values.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx_ir as ir

from unshuffle.origin import Origin, parse
from unshuffle.shapes.inference import graphs_of
from unshuffle.shapes.signatures import CONTRIB_SIGNATURES
from unshuffle.shapes.site import Facts
from unshuffle.shapes.twins import RANDOM
from unshuffle.verification.runtime import fed


class Claim(NamedTuple):
    """`value`, of the optimized model, holds `source`, of the original, arranged by `origin`."""

    value: ir.Value
    source: ir.Value
    origin: Origin | None = None


@dataclass(frozen=True)
class Matching:
    facts: Mapping[ir.Value, Facts]
    # Where the optimized model is cut, to read the original's values instead of its own.
    cuts: dict[ir.Value, Claim] = field(default_factory=dict)
    # What must be run, by the graph of the original that it is in.
    claims: dict[ir.Graph, list[Claim]] = field(default_factory=dict)
    unchanged: set[ir.Node] = field(default_factory=set)


def match(
    original: ir.Graph, optimized: ir.Graph, facts: Mapping[ir.Value, Facts], ignored: Collection[ir.Value]
) -> Matching:
    """The names of the `ignored` values, of the optimized model, are taken to mean nothing."""
    # The same node can mean something else in another opset.
    same_opset = original.opset_imports.get("") == optimized.opset_imports.get("")
    matching = Matching(facts)
    twins: dict[ir.Value | None, ir.Value | None] = {None: None}

    def pair(old: ir.Graph, new: ir.Graph, outer: dict[str | None, ir.Value]) -> None:
        made = [value for node in old for value in node.outputs if value.name]
        names = outer | {value.name: value for value in (*old.inputs, *old.initializers.values(), *made)}
        claims: list[Claim] = []
        for value in new.initializers.values():
            if value.name in names and _same_tensor(value.const_value, names[value.name].const_value):
                twins[value] = names[value.name]
        for value, source in zip(fed(new), fed(old), strict=True):
            twins[value] = source
            if facts.get(source, Facts()).dtype is not None:
                matching.cuts[value] = Claim(value, source)
        for node in new:
            twin = _counterpart(node, names)
            if twin is not None:
                both = zip(node.inputs, twin.inputs, strict=True)
                differing = [Claim(a, b) for a, b in both if a and b and twins.get(a) is not b]
                if is_opaque(node) or (same_opset and not differing):
                    claims += differing
                    matching.unchanged.add(node)
                    for bodies in zip(_bodies(twin), _bodies(node), strict=True):
                        pair(*bodies, names)
                    twins.update(zip(node.outputs, twin.outputs, strict=True))
            for value in node.outputs:
                if value not in ignored and (claim := _claim(value, names, facts)):
                    matching.cuts[value] = claim
                    if claim.origin is None:
                        twins[value] = claim.source
                    if node not in matching.unchanged:
                        claims.append(claim)
        results = zip(new.outputs, old.outputs, strict=True)
        claims += [Claim(value, source) for value, source in results if twins.get(value) is not source]
        if claims:
            matching.claims[old] = claims

    pair(original, optimized, {})
    return matching


def is_opaque(node: ir.Node) -> bool:
    """Whether running the node may be impossible, or prove little. Its operands are compared instead."""
    custom = node.domain and f"{node.domain}.{node.op_type}" not in CONTRIB_SIGNATURES
    return bool(custom or node.op_type in RANDOM or graphs_of(node))


def _claim(
    value: ir.Value, names: Mapping[str | None, ir.Value], facts: Mapping[ir.Value, Facts]
) -> Claim | None:
    origin = None if value.name in names else parse(value.doc_string)
    source = names.get(origin.value if origin else value.name)
    if source is None or source.const_value is not None:
        return None
    known = facts.get(source, Facts())
    can_be_fetched = known.dtype is not None and ir.DataType.UNDEFINED < known.dtype <= ir.DataType.BFLOAT16
    return Claim(value, source, origin) if can_be_fetched and not known.constant else None


def _counterpart(node: ir.Node, names: Mapping[str | None, ir.Value]) -> ir.Node | None:
    """The node of the original that differs from this one in its operands and inside its bodies, at most."""
    source = next((names[value.name] for value in node.outputs if value.name in names), None)
    twin = source.producer() if source else None
    if twin is None or _outline(twin) != _outline(node):
        return None
    same = all(_same(each.value, twin.attributes[name].value) for name, each in node.attributes.items())
    return twin if same else None


def _outline(node: ir.Node) -> object:
    present = [value is not None for value in node.inputs]
    return node.op_identifier(), present, [value.name for value in node.outputs], set(node.attributes)


def _bodies(node: ir.Node) -> list[ir.Graph]:
    # The order of attributes means nothing.
    graphs = [node.attributes[name].value for name in sorted(node.attributes)]
    return [graph for graph in graphs if isinstance(graph, ir.Graph)]


def _same(left: Any, right: Any) -> bool:
    if isinstance(left, ir.Graph) and isinstance(right, ir.Graph):
        return (len(fed(left)), len(left.outputs)) == (len(fed(right)), len(right.outputs))
    if hasattr(left, "tobytes") and hasattr(right, "tobytes"):
        return _same_tensor(left, right)
    return bool(left == right or (left != left and right != right))


def _same_tensor(left: ir.TensorProtocol | None, right: ir.TensorProtocol | None) -> bool:
    if left is right or left is None or right is None:
        return left is right
    if (left.dtype, left.shape) != (right.dtype, right.shape):
        return False
    if left.dtype == ir.DataType.STRING:
        return bool((left.numpy() == right.numpy()).all())
    return left.tobytes() == right.tobytes()
