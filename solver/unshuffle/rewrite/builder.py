"""New nodes and constants for one graph, with names that are free in the whole model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from unshuffle.algebra.size import Shape
from unshuffle.shapes.inference import graphs_of


class Tensor(NamedTuple):
    """A value of the rewritten graph, in its physical shape."""

    value: ir.Value
    shape: Shape
    dtype: ir.DataType | None


class Names:
    """Bodies see the names around them, so one pool serves a model."""

    def __init__(self, graph: ir.Graph) -> None:
        self._taken = set(names_in(graph))
        self._counts: dict[str, int] = {}
        dims = (dim for value in graph.inputs for dim in value.shape or () if not isinstance(dim, int))
        # Only the inputs' own names for sizes mean something to a runtime.
        self.sizes = {dim.value: dim for dim in dims}

    def prefix(self, stem: str) -> str:
        """One that no name starts with."""
        while any(name and name.startswith(f"{stem}.") for name in self._taken):
            stem += "_"
        return f"{stem}."

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def names_in(graph: ir.Graph) -> Iterable[str | None]:
    yield from (value.name for value in (*graph.inputs, *graph.initializers.values()))
    for node in graph:
        yield node.name
        yield from (value.name for value in node.outputs)
        for body in graphs_of(node):
            yield from names_in(body)


class Builder:
    def __init__(self, graph: ir.Graph, opset: int, names: Names, initializers: bool) -> None:
        """Without `initializers`, constants become nodes: before IR version 4 an initializer is an input."""
        self.graph, self.opset, self.names = graph, opset, names
        self.nodes: list[ir.Node] = []
        # The results of new nodes that do not yet bear an original value's name.
        self.unclaimed: set[ir.Value] = set()
        self._initializers = initializers
        self._literals: dict[tuple[Any, ...], ir.Value] = {}

    def value(self, stem: str, shape: Shape | None = None, dtype: ir.DataType | None = None) -> ir.Value:
        value = ir.Value(name=self.names.fresh(stem))
        # Runtimes cannot infer a computed shape, and they fuse less without one.
        if shape is not None and dtype is not None:
            value.dtype = dtype
            value.shape = ir.Shape([e if isinstance(e, int) else self.names.sizes.get(str(e)) for e in shape])
        return value

    def node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        outputs: Sequence[ir.Value],
        attributes: Mapping[str, Any] | None = None,
    ) -> ir.Node:
        given = {name: list(v) if isinstance(v, tuple) else v for name, v in (attributes or {}).items()}
        domain, _, op_type = op_type.rpartition(".")
        name = self.names.fresh(f"{outputs[0].name}/{op_type}")
        self.nodes.append(
            ir.Node(
                domain, op_type, inputs, ir.convenience.convert_attributes(given), outputs=outputs, name=name
            )
        )
        self.unclaimed.update(outputs)
        return self.nodes[-1]

    def apply(self, op_type: str, inputs: Sequence[ir.Value], **attributes: Any) -> ir.Value:
        """One step of size arithmetic."""
        return self.node(op_type, inputs, [self.value("unshuffle/size")], attributes).outputs[0]

    def constant(self, stem: str, tensor: ir.TensorProtocol) -> ir.Value:
        value = self.value(stem)
        if self._initializers:
            tensor.name, value.const_value = value.name, tensor
            self.graph.register_initializer(value)
        else:
            self.node("Constant", [], [value], {"value": ir.AttrTensor("value", tensor)})
        return value

    def literal(self, array: NDArray[Any] | Sequence[int]) -> ir.Value:
        array = array if isinstance(array, np.ndarray) else np.array(array, np.int64)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._literals:
            self._literals[key] = self.constant("unshuffle/literal", ir.Tensor(array))
        return self._literals[key]
