"""Steps that work element by element, in any type."""

import ml_dtypes
import numpy as np
from onnx import TensorProto

from .builder import require, static
from .views import perhaps_transpose, permute

UNARY = "Abs Elu Erf Gelu HardSigmoid Identity LeakyRelu Neg Relu Relu Sigmoid Softplus Softsign Tanh"


def broadcastable(g, x):
    """A static shape that broadcasts to x's: often of a lower rank, with unit axes."""
    keep = g.choice([0.3, 0.6, 1])
    shape = [size if static(size) and g.chance(keep) else 1 for size in x.shape]
    return shape[g.choice([0, g.randint(0, x.rank)]) :]


def aligned(g, x, y):
    """y, transposed so that it broadcasts to x."""
    require(y.rank <= x.rank)
    free, perm = g.sample(range(y.rank), y.rank), []
    for size in x.shape[x.rank - y.rank :]:
        fits = [a for a in free if y.shape[a] == size] or [a for a in free if y.shape[a] == 1]
        require(fits)
        perm.append(fits[0])
        free.remove(fits[0])
    return permute(g, y, perm)


def earlier(g, x):
    """A value of an earlier step that broadcasts to x, so that two branches join."""
    for y in g.sample(g.values, len(g.values)):
        with g.attempt():
            require(y != x)
            return aligned(g, x, y)
    return x


def operand(g, x):
    if g.chance(0.4):
        return earlier(g, x)
    if g.depth or g.chance(0.8):
        return g.weight(*broadcastable(g, x))
    fed = {size for y in g.inputs for size in y.shape}
    shape = [size if static(size) or size in fed else 1 for size in x.shape[g.randint(0, x.rank) // 2 :]]
    return aligned(g, x, g.input(g.sample(shape, len(shape))))


def unary(g, x):
    return g.op(g.choice(UNARY.split()), x)


def binary(g, x):
    kind, y = g.choice(["Add", "Add", "Sub", "Mul", "Div", "Max", "Min"]), operand(g, x)
    if kind == "Div":
        return g.op(kind, x, g.op("Add", g.op("Abs", y), g.floats(1)))
    if kind == "Mul" and not y.tensor:
        y = g.op("Tanh", y)  # Repeated products would blow up.
    return g.op(kind, *g.sample([x, y], 2))


def join(g, x):
    return g.op("Add", x, earlier(g, x))


def variadic(g, x):
    return g.op(g.choice(["Sum", "Mean", "Max"]), x, operand(g, x), operand(g, x))


def widen(g, x):
    """Broadcasting in which x is the smaller operand."""
    shape = [g.choice([1, 3]) if size == 1 or not x.shape else 1 for size in x.shape]
    return g.op("Add", g.weight(*[2] * g.randint(0, 1), *shape), x)


def where(g, x):
    if x.exact and g.chance(0.7):
        limit = operand(g, x)
        require(limit.exact)
        mask = g.op(g.choice(["Less", "Greater"]), x, limit)
    else:
        mask = g.constant(g.draw(broadcastable(g, x)) > 0)
    return g.op("Where", g.op("Not", mask) if g.chance(0.2) else mask, *g.sample([x, operand(g, x)], 2))


def clamp(g, x, low, high):
    if g.opset < 11:
        return g.op("Clip", x, min=low, max=high)
    return g.op("Clip", x, None if low is None else g.floats(low), g.floats(high))


def clip(g, x):
    return clamp(g, x, g.choice([None, -1.0]), 1.0)


def prelu(g, x):
    return g.op("PRelu", x, g.weight(*broadcastable(g, x)))


def cast(g, x):
    to = g.choice([TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.INT32, TensorProto.INT64])
    require(x.exact or to == TensorProto.DOUBLE)
    if to == TensorProto.FLOAT16:
        # The runtime skips some roundings to half precision, so leave nothing to round.
        require(x.digits <= 7)
        x = clamp(g, x, -8.0, 8.0)
    y = perhaps_transpose(g, g.op("Cast", x, to=to))
    return g.op("Cast", g.op("Abs", y) if g.chance() else y, to=TensorProto.FLOAT)


def scales(g, shape, dtype, largest=1 / 8):
    """Scales and zero points. Powers of two keep dequantized values exact."""
    middle = 128 if dtype == np.uint8 else 0
    scale = g.floats(largest / g.arrays.choice([1, 2], shape))
    return scale, g.constant(middle + g.arrays.integers(-3, 4, shape), dtype)


def quantized(g, x, dtype=np.uint8):
    """x quantized as a whole, with its scale and zero point."""
    require(x.exact)
    parameters = scales(g, (), dtype)
    return g.op("QuantizeLinear", x, *parameters), *parameters


def per_tensor(g, x):
    y, *parameters = quantized(g, x, g.choice([np.int8, np.uint8]))
    return g.op("DequantizeLinear", perhaps_transpose(g, y), *parameters)


def per_axis(g, x):
    require(x.exact and g.opset >= 13)
    axis, perm = g.axis(x, static), g.choice([range(x.rank), g.sample(range(x.rank), x.rank)])
    parameters = scales(g, x.shape[axis], np.int8)
    y = permute(g, g.op("QuantizeLinear", x, *parameters, axis=g.spell(axis, x)), perm)
    return g.op("DequantizeLinear", y, *parameters, axis=g.spell(perm.index(axis), x))


def int8_weight(g, *shape, axis):
    require(static(*shape, np.prod(shape) // 4))
    axis = axis if g.opset >= 13 and g.chance(0.7) else None
    parameters = scales(g, () if axis is None else shape[axis], np.int8, 1 / 32)
    return g.op("DequantizeLinear", g.constant(g.draw(shape) * 8, np.int8), *parameters, axis=axis)


def int4_weight(g, rows, columns):
    require(g.opset >= 21 and static(rows, rows * columns))
    block = g.choice([2, 4, 16])
    scale, zero = scales(g, (-(-rows // block), columns), ml_dtypes.int4)
    weight = g.constant(g.arrays.integers(-8, 8, (rows, columns)), ml_dtypes.int4)
    return g.op("DequantizeLinear", weight, scale, zero if g.chance() else None, axis=0, block_size=block)


STEPS = {
    unary: 5,
    binary: 7,
    join: 4,
    variadic: 1,
    widen: 1,
    where: 2,
    clip: 1,
    prelu: 1,
    cast: 3,
    per_tensor: 2,
    per_axis: 3,
}
