"""Write the example graphs, in the style of the exporters that leave Transposes behind.

Weights are random. Running this again gives the same bytes.
"""

import random
import sys
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

Shape = list[int | str]


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        # Python promises that this stream never changes; NumPy's generators do not.
        self.random = random.Random(0)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    def constant(self, values: ArrayLike, dtype: type = np.int64) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def weight(self, *shape: int, fan_in: int = 100, mean: float = 0) -> str:
        drawn = np.reshape([2 * self.random.random() - 1 for _ in range(prod(shape))], shape)
        return self.constant(mean + drawn * np.sqrt(3 / fan_in), np.float32)

    def transpose(self, x: str, *perm: int) -> str:
        return self.op("Transpose", x, perm=perm)

    def reshape(self, x: str, *sizes: int | str) -> str:
        """A size is a number, or the name of a value that holds one."""
        if all(isinstance(size, int) for size in sizes):
            return self.op("Reshape", x, self.constant(sizes))
        parts = [size if isinstance(size, str) else self.constant([size]) for size in sizes]
        return self.op("Reshape", x, self.op("Concat", *parts, axis=0))

    def size(self, x: str, axis: int) -> str:
        scalar = self.op("Gather", self.op("Shape", x), self.constant(axis))
        return self.op("Unsqueeze", scalar, self.constant([0]))

    def model(self, name: str, opset: int, inputs: Shape, outputs: Shape) -> onnx.ModelProto:
        """The model from "input" to what the last node computes."""
        self.nodes[-1].output[0] = "output"
        x = helper.make_tensor_value_info("input", TensorProto.FLOAT, inputs)
        y = helper.make_tensor_value_info("output", TensorProto.FLOAT, outputs)
        graph = helper.make_graph(self.nodes, name, [x], [y], self.constants)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset)])


def conv(g: Graph, x: str, channels: int, filters: int, side: int, stride: int, pad: int = 0) -> str:
    weight = g.weight(filters, channels, side, side, fan_in=channels * side * side)
    window = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
    return g.op("Conv", x, weight, g.weight(filters), **window)


def linear(g: Graph, x: str, features: int, units: int) -> str:
    return g.op("Add", g.op("MatMul", x, g.weight(features, units, fan_in=features)), g.weight(units))


def layer_norm(g: Graph, x: str, features: int) -> str:
    return g.op("LayerNormalization", x, g.weight(features, mean=1), g.weight(features), axis=-1)


def mlp(g: Graph, x: str, features: int, hidden: int) -> str:
    """Two layers round a GELU, which arrives decomposed before opset 20."""
    x = linear(g, x, features, hidden)
    erf = g.op("Erf", g.op("Div", x, g.constant(np.sqrt(2), np.float32)))
    x = g.op("Mul", g.op("Mul", x, g.op("Add", erf, g.constant(1, np.float32))), g.constant(0.5, np.float32))
    return linear(g, x, hidden, features)


def group_norm(g: Graph, x: str, side: int, channels: int, groups: int = 4) -> str:
    """Keras's GroupNormalization of a channels-last image, as the arithmetic that a converter sees."""
    batch, parameters = g.size(x, 0), (1, 1, 1, groups, channels // groups)
    x = g.reshape(x, batch, side, side, groups, channels // groups)
    mean = g.op("ReduceMean", x, axes=[1, 2, 4])
    centred = g.op("Sub", x, mean)
    variance = g.op("ReduceMean", g.op("Mul", centred, centred), axes=[1, 2, 4])
    deviation = g.op("Sqrt", g.op("Add", variance, g.constant(1e-3, np.float32)))
    scale = g.op("Mul", g.op("Reciprocal", deviation), g.weight(*parameters, mean=1))
    shift = g.op("Sub", g.weight(*parameters), g.op("Mul", mean, scale))
    return g.reshape(g.op("Add", g.op("Mul", x, scale), shift), batch, side, side, channels)


def keras_groupnorm() -> onnx.ModelProto:
    """A channels-last residual CNN. ONNX's Conv is channels-first, so each one sits between Transposes."""
    g = Graph()

    def block(x: str, channels: int, filters: int, side: int, stride: int = 1) -> str:
        x = conv(g, g.transpose(x, 0, 3, 1, 2), channels, filters, 3, stride, pad=1)
        return g.op("Relu", group_norm(g, g.transpose(x, 0, 2, 3, 1), side, filters))

    x = block("input", 3, 16, 64)
    x = g.op("Add", x, block(x, 16, 16, 64))
    x = block(x, 16, 24, 32, stride=2)
    x = g.op("Add", x, block(block(x, 24, 24, 32), 24, 24, 32))
    g.op("Softmax", linear(g, g.op("ReduceMean", x, axes=[1, 2], keepdims=0), 24, 10))
    return g.model("keras_groupnorm", 15, ["batch", 64, 64, 3], ["batch", 10])


def attention(heads: int = 4, size: int = 12) -> onnx.ModelProto:
    """A transformer block whose queries, keys and values come from one projection."""
    g, features = Graph(), heads * size
    batch, tokens = g.size("input", 0), g.size("input", 1)
    fused = linear(g, layer_norm(g, "input", features), features, 3 * features)
    fused = g.transpose(g.reshape(fused, batch, tokens, 3, heads, size), 2, 0, 3, 1, 4)
    queries, keys, values = (g.op("Gather", fused, g.constant(part)) for part in range(3))
    queries = g.op("Mul", queries, g.constant(1 / np.sqrt(size), np.float32))
    scores = g.op("Softmax", g.op("MatMul", queries, g.transpose(keys, 0, 1, 3, 2)), axis=-1)
    x = g.reshape(g.transpose(g.op("MatMul", scores, values), 0, 2, 1, 3), batch, tokens, features)
    x = g.op("Add", "input", linear(g, x, features, features))
    g.op("Add", x, mlp(g, layer_norm(g, x, features), features, 2 * features))
    return g.model("attention", 17, ["batch", "tokens", features], ["batch", "tokens", features])


def mixer(tokens: int = 36, features: int = 32) -> onnx.ModelProto:
    """An MLP-Mixer, which transposes its patches to mix them with an ordinary linear layer."""
    g = Graph()
    x = g.transpose(g.reshape(conv(g, "input", 3, features, 8, stride=8), 1, features, tokens), 0, 2, 1)
    for _ in range(2):
        mixed = mlp(g, g.transpose(layer_norm(g, x, features), 0, 2, 1), tokens, 16)
        x = g.op("Add", x, g.transpose(mixed, 0, 2, 1))
        x = g.op("Add", x, mlp(g, layer_norm(g, x, features), features, 2 * features))
    x = g.op("ReduceMean", layer_norm(g, x, features), axes=[1], keepdims=0)
    g.op("Gemm", x, g.weight(10, features, fan_in=features), g.weight(10), transB=1)
    return g.model("mixer", 17, [1, 3, 48, 48], [1, 10])


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    for example in (keras_groupnorm(), attention(), mixer()):
        onnx.checker.check_model(example, full_check=True)
        onnx.save(example, folder / f"{example.graph.name}.onnx")
