"""Runs any part of a model in ONNX Runtime. The weights are written once and shared by all parts."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from unshuffle.files import write_scratch
from unshuffle.files.skeleton import subgraphs
from unshuffle.shapes.inference import captures, graphs_of

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[ir.Value, Array]
Program: TypeAlias = Callable[[Mapping[ir.Value, Array]], Arrays]

_FATAL = 4


class RunError(Exception):
    """ONNX Runtime refused a model or its inputs."""


def operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in (*node.inputs, *captures(graphs_of(node))) if value is not None]


def upstream(
    values: Iterable[ir.Value],
    cuts: Collection[ir.Value],
    reads: Callable[[ir.Node], list[ir.Value]] = operands,
) -> tuple[list[ir.Node], list[ir.Value]]:
    """The nodes that compute `values`, even those that are cuts, and the cuts and weights that they read."""
    nodes: dict[ir.Node, None] = {}
    leaves: dict[ir.Value, None] = {}
    pending = list(values)
    while pending:
        value = pending.pop()
        if (node := value.producer()) is None:
            leaves[value] = None
        elif node not in nodes:
            nodes[node] = None
            for operand in reads(node):
                if operand in cuts:
                    leaves[operand] = None
                else:
                    pending.append(operand)
    return list(nodes), list(leaves)


class Runtime:
    """One model, written to a folder that the caller removes."""

    def __init__(self, model: ir.Model, folder: Path) -> None:
        self._path = write_scratch(model, folder)
        self._proto = onnx.load(self._path, load_external_data=False)
        self._nodes: dict[ir.Node, tuple[int, onnx.NodeProto]] = {}
        self._weights: dict[ir.Value, onnx.TensorProto] = {}
        self._index(model.graph, self._proto.graph)
        self._model = model

    def _index(self, graph: ir.Graph, proto: onnx.GraphProto) -> None:
        self._weights.update((graph.initializers[tensor.name], tensor) for tensor in proto.initializer)
        for node, written in zip(graph, proto.node, strict=True):
            self._nodes[node] = len(self._nodes), written
            bodies = [body for attribute in written.attribute for body in subgraphs(attribute)]
            for pair in zip(graphs_of(node), bodies, strict=True):
                self._index(*pair)

    def part(self, wanted: Mapping[ir.Value, Any], cuts: Mapping[ir.Value, Any]) -> Program:
        """Computes `wanted` from `cuts`, both given with their types. A value can be in both."""
        nodes, leaves = upstream(wanted, cuts)
        proto = onnx.ModelProto(
            ir_version=max(4, self._proto.ir_version),
            opset_import=self._proto.opset_import,
            functions=self._proto.functions,
        )
        graph, names = proto.graph, {}
        for value in leaves:
            if value in cuts:
                graph.input.add(name=value.name).type.tensor_type.elem_type = cuts[value]
            elif value in self._weights:
                graph.initializer.append(self._weights[value])
        for node in sorted(nodes, key=lambda node: self._nodes[node][0]):
            graph.node.append(self._nodes[node][1])
            for index, value in enumerate(node.outputs):
                if value in cuts:
                    names[value] = graph.node[-1].output[index] = f"{value.name} (computed)"
        for value, dtype in wanted.items():
            output = graph.output.add(name=names.get(value, value.name))
            if dtype is not None:
                output.type.tensor_type.elem_type = dtype
        return self._load(proto, [value for value in leaves if value in cuts], list(wanted), optimize=False)

    def whole(self, optimize: bool) -> Program:
        proto, graph = onnx.ModelProto(), self._model.graph
        proto.CopyFrom(self._proto)
        inputs = [value for value in graph.inputs if value.const_value is None]
        return self._load(proto, inputs, list(graph.outputs), optimize)

    def _load(
        self, proto: onnx.ModelProto, inputs: list[ir.Value], outputs: list[ir.Value], optimize: bool
    ) -> Program:
        if not outputs:
            return lambda feeds: {}
        widened = _widen(proto.graph)
        names = [output.name for output in proto.graph.output]
        path = self._path.with_name("part.onnx")
        path.write_bytes(proto.SerializeToString())
        session = _guarded(_session, path, optimize)

        def feed(name: Any, array: Array) -> tuple[str, Array]:
            return (f"{name} (fed)", array.astype(np.float32)) if name in widened else (name, array)

        def run(feeds: Mapping[ir.Value, Array]) -> Arrays:
            if missing := [value.name for value in inputs if value not in feeds]:
                raise RunError(f"nothing is known of the shape of '{missing[0]}'")
            results = _guarded(session.run, names, dict(feed(value.name, feeds[value]) for value in inputs))
            return dict(zip(outputs, results, strict=True))

        return run


def _widen(graph: onnx.GraphProto) -> set[str]:
    """Passes the types that NumPy lacks, such as bfloat16, as float. Gives the inputs that this renames."""

    def is_foreign(info: onnx.ValueInfoProto) -> bool:
        return bool(info.type.tensor_type.elem_type >= onnx.TensorProto.BFLOAT16)

    widened = {info.name for info in graph.input if is_foreign(info)}
    widened -= {tensor.name for tensor in graph.initializer} if widened else set()
    for info in (info for info in graph.input if info.name in widened):
        narrow = info.type.tensor_type.elem_type
        graph.node.insert(0, onnx.helper.make_node("Cast", [f"{info.name} (fed)"], [info.name], to=narrow))
        info.name, info.type.tensor_type.elem_type = f"{info.name} (fed)", onnx.TensorProto.FLOAT
    for info in filter(is_foreign, graph.output):
        name = f"{info.name} (fetched)"
        graph.node.append(onnx.helper.make_node("Cast", [info.name], [name], to=onnx.TensorProto.FLOAT))
        info.name, info.type.tensor_type.elem_type = name, onnx.TensorProto.FLOAT
    return widened


def _session(path: Path, optimize: bool) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    ort.set_default_logger_severity(_FATAL)
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # A session runs only a few times, and takes turns with others.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return ort.InferenceSession(str(path), options, ["CPUExecutionProvider"], enable_fallback=False)


def _guarded(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # ONNX Runtime's errors have no other common base.
        # Its messages carry our scratch path and the signatures of its own functions.
        noise = r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|/\S+:\d+ .*?\)( const)? "
        raise RunError(" ".join(re.sub(noise, "", str(error)).split())[:300]) from error
