"""Count the shuffles that a model executes. This shares no code with the optimizer that it measures.

Transpose, DepthToSpace and SpaceToDepth count, unless they are tiny, move only unit axes, work on constants
or never run. Operators that shuffle inside count as far as an optimizer added them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from math import prod
from pathlib import Path

import onnx
import onnx.inliner
from runtime import Launch, trace
from workload import Feed

NEGLIGIBLE_ELEMENTS = 64
IN_KERNEL = "part of a native kernel"


@dataclass(frozen=True)
class Traffic:
    shuffles: int
    bytes_moved: int
    hidden: int

    def charged(self, original: "Traffic") -> int:
        return self.shuffles + max(self.hidden - original.hidden, 0)


@dataclass(frozen=True)
class Observation:
    """A model's behaviour on each feed."""

    outputs: list[Feed]
    traffic: list[Traffic]
    opsets: dict[str, int]


def observe(path: Path, feeds: tuple[Feed, ...], native: str | None = None) -> Observation:
    """The local functions in the domain `native` stand for kernels, so their Transposes do not count."""
    model = onnx.load(path, load_external_data=False)
    opsets = {entry.domain or "ai.onnx": entry.version for entry in model.opset_import}
    for node in (node for f in model.functions if f.domain == native for node in f.node):
        if node.op_type == "Transpose":
            node.doc_string = IN_KERNEL  # This survives inlining.
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    # The profile knows nodes only by their names, which models may repeat or leave out.
    nodes = {node.name: node for node in dependents(model.graph, feeds[0], map("node{}".format, count()))}
    nodes = {name: node for name, node in nodes.items() if node.doc_string != IN_KERNEL}
    runs = [trace(model, path.resolve().parent, feed) for feed in feeds]
    traffic = [tally(nodes, launches, opsets.get("ai.onnx", 0)) for _, launches in runs]
    return Observation([outputs for outputs, _ in runs], traffic, opsets)


def dependents(graph: onnx.GraphProto, fed: Iterable[str], names: Iterator[str]) -> Iterator[onnx.NodeProto]:
    """Rename all nodes, and yield those that cannot be computed ahead of time."""
    varying = set(fed)
    for node in graph.node:
        node.name = next(names)
        bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
        for body in bodies:
            yield from dependents(body, varying.union(x.name for x in body.input), names)
        if bodies or not varying.isdisjoint(node.input):
            varying |= set(node.output) - {""}
            yield node


def tally(nodes: dict[str, onnx.NodeProto], launches: list[Launch], opset: int) -> Traffic:
    large = [run for run in launches if run.node in nodes and prod(run.input_shapes[0]) > NEGLIGIBLE_ELEMENTS]
    copies = [run for run in large if reorders(nodes[run.node], run.input_shapes[0])]
    hidden = {run.node: hides(nodes[run.node], run.input_shapes, opset) for run in large}
    return Traffic(
        len({run.node for run in copies}), sum(run.output_bytes for run in copies), sum(hidden.values())
    )


def reorders(node: onnx.NodeProto, shape: list[int]) -> bool:
    if node.op_type != "Transpose":
        return node.op_type in ("DepthToSpace", "SpaceToDepth")
    perm = next((a.ints for a in node.attribute if a.name == "perm"), reversed(range(len(shape))))
    long_axes = [axis for axis in perm if shape[axis] != 1]
    return long_axes != sorted(long_axes)


def hides(node: onnx.NodeProto, shapes: list[list[int]], opset: int) -> int:
    """How many Transposes the operator could stand for."""
    match node.op_type:
        case "Einsum" | "GatherElements" | "GatherND":
            return 1
        case "Gather" if prod(shapes[-1]) > 4:  # Fewer indices only pick out a slice or a size.
            return 1
        case "Softmax" | "LogSoftmax" | "Hardmax" if opset >= 13:
            axis = next((a.i for a in node.attribute if a.name == "axis"), -1) % len(shapes[0])
            return 2 if prod(shapes[0][axis + 1 :]) > 1 else 0
        case kind if kind.endswith("Attention") and len(shapes[0]) == 3:  # Splits and merges its heads.
            return 4
    return 0
