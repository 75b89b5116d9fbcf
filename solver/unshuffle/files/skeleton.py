"""A model with its weights set aside: the form between files, protos and the IR.

In place of each weight's `raw_data` stands a *ticket*, the weight's index. A ticket is exactly as long as the
smallest weight, so it cannot be mistaken for the data of a small tensor, and `wire.splice` finds it again.
"""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from unshuffle.files import wire


@dataclass(frozen=True)
class Skeleton:
    serialized: bytes
    weights: tuple[ir.TensorProtocol, ...]

    def parse(self) -> onnx.ModelProto:
        """A fresh proto that holds tickets."""
        return onnx.ModelProto.FromString(self.serialized)

    def ticketed(self, proto: onnx.ModelProto) -> Iterator[tuple[onnx.TensorProto, ir.TensorProtocol]]:
        for tensor in tensors(proto):
            if (index := ticket_of(tensor)) is not None:
                yield tensor, self.weights[index]

    def to_proto(self) -> onnx.ModelProto:
        """A fresh proto that holds its weights."""
        proto = self.parse()
        for tensor, weight in self.ticketed(proto):
            tensor.raw_data = weight.tobytes()
        return proto

    def chunks(self) -> list[wire.Chunk]:
        """What `to_proto` would serialize to, with no weight read yet."""
        file = io.BytesIO(self.serialized)
        return wire.splice(file, lambda length: self.weights[int(file.read(length))])


def ticket(index: int) -> bytes:
    return str(index).encode().ljust(wire.LARGE)


def ticket_of(tensor: onnx.TensorProto) -> int | None:
    data = tensor.raw_data
    return int(data) if len(data) == wire.LARGE else None


def tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for attribute in attributes(model):
        if attribute.HasField("t"):
            yield attribute.t
        yield from attribute.tensors
        for graph in subgraphs(attribute):
            yield from graph.initializer


def graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    return [model.graph, *(graph for attribute in attributes(model) for graph in subgraphs(attribute))]


def subgraphs(attribute: onnx.AttributeProto) -> Iterable[onnx.GraphProto]:
    return [attribute.g] if attribute.HasField("g") else attribute.graphs


def attributes(model: onnx.ModelProto) -> Iterator[onnx.AttributeProto]:
    """Every attribute, at any depth."""
    holders = [function.attribute_proto for function in model.functions]
    holders += [node.attribute for function in model.functions for node in function.node]
    holders += [node.attribute for node in model.graph.node]
    while holders:
        for attribute in holders.pop():
            yield attribute
            for graph in subgraphs(attribute):
                holders += [node.attribute for node in graph.node]
