"""A graph under construction, which knows each value's shape and whether it was computed exactly.

A dynamic size is stood in for by a large prime. Sizes are then plain integers that multiply and divide as
symbols do, and ONNX's own inference works out every shape.
"""

import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# Far apart, so that padding one does not give another.
PRIMES = [n for n in range(300_001, 450_000, 254) if all(n % d for d in range(3, 673, 2))]
NOMINAL = 4  # The size of a symbol, when judging whether a value is too large.
MOST_ELEMENTS = 4096
MOST_DIGITS = 12  # Leaves half of a float's mantissa for the whole part of a sum.

# Operators that add no binary digits after the point, and those that add up their operands' digits.
SELECTS = """Abs Add Cast Clip Concat CumSum DepthToSpace Expand Flatten Gather GatherElements GlobalMaxPool
    Identity Max MaxPool Min Neg OneHot Pad ReduceL1 ReduceMax ReduceMin ReduceSum Relu Reshape Slice
    SpaceToDepth Split Squeeze Sub Sum Tile TopK Transpose Trilu Unsqueeze Where"""
MULTIPLIES = "Conv ConvTranspose DequantizeLinear Einsum MatMul Mul PRelu"
DIGITS = dict.fromkeys(SELECTS.split(), max) | dict.fromkeys(MULTIPLIES.split(), sum)

NO_KERNEL_SINCE = {"QuantizeLinear": 28, "DequantizeLinear": 28}  # In ONNX Runtime 1.32.


class Unfit(Exception):
    """The step does not apply to this value, so another is drawn."""


def require(condition):
    if not condition:
        raise Unfit


def static(*sizes):
    return all(size <= MOST_ELEMENTS for size in sizes)


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[int, ...]
    dtype: int = TensorProto.FLOAT
    digits: float = 0  # Binary digits after the point: infinite once something was rounded.
    tensor: TensorProto | None = field(default=None, compare=False)

    @property
    def rank(self):
        return len(self.shape)

    @property
    def exact(self):
        """Whether every order of summation gives the same bits, so that a jump cannot amplify rounding."""
        return self.digits <= MOST_DIGITS


class Builder(random.Random):
    def __init__(self, seed, opsets):
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)
        self.opset = self.choice(opsets)
        self.dynamic = self.chance(0.35)
        self.empty = self.dynamic and self.chance(0.35)  # Must the graph run with a size of 0?
        self.constant_nodes = self.choice([0, 0, 0.3, 1])
        self.nodes, self.initializers, self.inputs, self.weights = [], [], [], []
        self.values = []  # What earlier steps made, for later ones to join.
        self.symbols = {}  # Each prime, with a value and an axis whose size is a multiple of it.
        self.depth = self.names = 0

    def chance(self, probability=0.5):
        return self.random() < probability

    def name(self, stem):
        self.names += 1
        return f"{stem}_{self.names}"

    def axis(self, x, fits=lambda size: True):
        axes = [axis for axis, size in enumerate(x.shape) if fits(size)]
        require(axes)
        return self.choice(axes)

    def axes(self, x, fits=lambda size: True):
        axes = [axis for axis, size in enumerate(x.shape) if fits(size)]
        require(axes)
        return self.sample(axes, min(len(axes), self.choice([1, 1, 2, 3])))

    def spell(self, axis, x):
        """The axis, at times counted from the end."""
        return axis - x.rank if self.opset >= 11 and self.chance(0.3) else axis

    def solid(self, *sizes):
        """Whether none of the sizes can be 0."""
        return not self.empty or static(*sizes)

    def factor(self, size):
        """Split a size into its static part and its symbols."""
        symbols = []
        for prime in self.symbols:
            while size and size % prime == 0:
                size //= prime
                symbols.append(prime)
        return size, symbols

    def draw(self, shape):
        return np.asarray(self.arrays.integers(-16, 17, shape) / 8, np.float32)

    def input(self, shape):
        require(self.depth == 0)
        self.inputs.append(Value(self.name("input"), tuple(shape), digits=3))
        return self.inputs[-1]

    def constant(self, array, dtype=None):
        array, name = np.asarray(array, dtype), self.name("constant")
        tensor = numpy_helper.from_array(array, name)
        if self.chance(self.constant_nodes):
            self.nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        else:
            self.initializers.append(tensor)
        whole = (n for n in range(MOST_DIGITS + 1) if not (array.astype(float) * 2**n % 1).any())
        return Value(name, array.shape, tensor.data_type, next(whole, math.inf), tensor)

    def ints(self, values):
        return self.constant(values, np.int64)

    def floats(self, values):
        return self.constant(values, np.float32)

    def weight(self, *shape, fan_in=1):
        """A constant, at times one already in use, scaled so that sums of `fan_in` products stay near 1."""
        require(static(math.prod(shape) // 4, *shape))
        shared = [w for w in self.weights if w.shape == shape]
        if shared and self.chance():
            return self.choice(shared)
        self.weights.append(self.floats(self.draw(shape) / 2 ** (fan_in.bit_length() // 2)))
        return self.weights[-1]

    def op(self, kind, *inputs, shape=None, **attributes):
        return self.ops(kind, 1, *inputs, shape=shape, **attributes)[0]

    def ops(self, kind, count, *inputs, shape=None, **attributes):
        """Add a node with `count` outputs. `shape` is for those that inference cannot tell."""
        require(onnx.defs.has(kind, self.opset) and self.opset < NO_KERNEL_SINCE.get(kind, math.inf))
        outputs = [self.name(kind.lower()) for _ in range(count)]
        node = helper.make_node(kind, [x.name if x else "" for x in inputs], outputs, **attributes)
        inputs = [x for x in inputs if x]
        types = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(kind, self.opset),
            node,
            {x.name: helper.make_tensor_type_proto(x.dtype, x.shape) for x in inputs},
            {x.name: x.tensor for x in inputs if x.tensor},
            [helper.make_opsetid("", self.opset)],
        )
        self.nodes.append(node)
        digits = DIGITS.get(kind, lambda _: math.inf)([x.digits for x in inputs])
        results = []
        for name in outputs:
            found = types[name].tensor_type
            sizes = [dim.dim_value for dim in found.shape.dim] if shape is None else shape
            rounds = found.elem_type in (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
            results.append(self.value(name, sizes, found.elem_type, digits if rounds else 0))
        return results

    def value(self, name, shape, dtype, digits):
        # A size that is no product of symbols, such as a padded one, is a new symbol.
        fresh = [axis for axis, size in enumerate(shape) if not static(self.factor(size)[0])]
        primes = dict(zip(fresh, PRIMES[len(self.symbols) :], strict=False))
        require(len(primes) == len(fresh))
        x = Value(name, tuple(primes.get(axis, size) for axis, size in enumerate(shape)), dtype, digits)
        self.symbols |= {prime: (x, axis) for axis, prime in primes.items()}
        count, symbols = self.factor(math.prod(x.shape))
        require(0 < count * NOMINAL ** len(symbols) <= MOST_ELEMENTS and len(symbols) <= 3 and x.rank <= 6)
        return x

    def moved(self, kind, x, since, *, count=1, **lists):
        """Add a node whose one list was an attribute until it became an input in opset `since`."""
        (key, values), *rest = lists.items()
        if self.opset < since:
            return self.ops(kind, count, x, **{key: values}, **dict(rest))
        return self.ops(kind, count, x, self.ints(values), **dict(rest))

    @contextmanager
    def attempt(self):
        """Leave no trace of a step that turns out to be unfit."""
        lists = self.nodes, self.initializers, self.inputs, self.weights, self.values
        lengths = [len(items) for items in lists]
        try:
            yield
        except Unfit:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]

    def body(self, inputs, build):
        """A subgraph that returns `build(*inputs)`, and sees all that the enclosing graph has made."""
        outer = self.nodes, self.initializers, self.weights, self.values
        self.nodes, self.initializers, self.weights, self.values = [], [], [*self.weights], [*self.values]
        self.depth += 1
        try:
            outputs = [self.op("Identity", y) for y in build(*inputs)]
            return self.graph([self.declare(x) for x in inputs], outputs)
        finally:
            self.nodes, self.initializers, self.weights, self.values = outer
            self.depth -= 1

    def graph(self, inputs, outputs):
        outputs = [self.declare(y) for y in outputs]
        return helper.make_graph(self.nodes, self.name("graph"), inputs, outputs, self.initializers)

    def declare(self, x, stem="size"):
        sizes = [size if static(size) else f"{stem}_{size}" for size in x.shape]
        return helper.make_tensor_value_info(x.name, x.dtype, sizes)
