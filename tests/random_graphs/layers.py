"""Steps whose operators demand an order of axes: convolutions, pools, norms, recurrences and contractions."""

from functools import wraps
from math import prod

import numpy as np
from onnx import TensorProto

from .axes import take
from .builder import require, static
from .pointwise import int4_weight, int8_weight, operand, per_tensor, quantized, scales, unary
from .views import inverse, perhaps_transpose, permute, reshape


def spatial(step):
    """Give a step an image or a signal, half of the time as converters of channels-last models do."""

    @wraps(step)
    def wrapped(g, x):
        require(x.rank in (3, 4))
        perm = g.choice([list(range(x.rank)), [0, x.rank - 1, *range(1, x.rank - 1)]])
        x = permute(g, x, perm)
        require(static(x.shape[1]) and g.solid(*x.shape[2:]))
        return permute(g, step(g, x), inverse(perm))

    return wrapped


def width(g, size):
    return g.choice([size, 1, 2, 4, 4, 6, 8])


def window(g, x, side):
    count = x.rank - 2
    strides = [g.choice([1, 1, 1, 2])] * count
    return {"kernel_shape": [side] * count, "pads": [side // 2] * 2 * count, "strides": strides}


@spatial
def conv(g, x):
    channels, options = x.shape[1], window(g, x, g.choice([1, 3]))
    group = g.choice([1, 1, 1, channels, 2 - channels % 2])
    filters = width(g, channels) if group == 1 else group * g.randint(1, 2)
    shape = channels // group, *options["kernel_shape"]
    bias = [g.weight(filters)] * g.chance()
    y = g.op("Conv", x, g.weight(filters, *shape, fan_in=prod(shape)), *bias, group=group, **options)
    return g.op("Relu", y) if g.chance(0.3) else y


@spatial
def conv_transpose(g, x):
    require(g.solid(*x.shape))
    channels, twos = x.shape[1], [2] * (x.rank - 2)
    weight = g.weight(channels, width(g, channels), *twos, fan_in=channels)
    return g.op("ConvTranspose", x, weight, strides=twos)


@spatial
def qdq_conv(g, x):
    channels, options = x.shape[1], window(g, x, g.choice([1, 3]))
    weight = int8_weight(g, width(g, channels), channels, *options["kernel_shape"], axis=0)
    return per_tensor(g, g.op("Conv", g.op("DequantizeLinear", *quantized(g, x)), weight, **options))


@spatial
def pool(g, x):
    return g.op(g.choice(["MaxPool", "AveragePool"]), x, **window(g, x, g.choice([1, 3, 3])))


@spatial
def global_pool(g, x):
    y = g.op(g.choice(["GlobalMaxPool", "GlobalAveragePool"]), x)
    return g.op("Mul", x, g.op("Sigmoid", y)) if g.chance(0.7) else y


@spatial
def channel_norm(g, x):
    require(g.solid(*x.shape))
    scale, bias, mean = (g.weight(x.shape[1]) for _ in range(3))
    if g.chance():
        return g.op("InstanceNormalization", x, scale, bias, epsilon=0.1)
    return g.op("BatchNormalization", x, scale, bias, mean, g.floats(abs(g.draw(x.shape[1])) + 1))


def recurrent(g, x):
    require(x.rank == 3 and g.solid(*x.shape))
    kind, gates = g.choice([("LSTM", 4), ("GRU", 3)])
    direction, ways = g.choice([("forward", 1), ("reverse", 1), ("bidirectional", 2)])
    hidden, size = g.randint(2, 4), x.shape[2]
    weights = [g.weight(ways, gates * hidden, n, fan_in=4 * n) for n in (size, hidden)]
    every, last = g.ops(kind, 2, permute(g, x, [1, 0, 2]), *weights, hidden_size=hidden, direction=direction)
    if g.chance(0.2):
        return last
    return reshape(g, permute(g, every, [2, 0, 1, 3]), [*x.shape[:2], ways * hidden])


def project(g, x, columns):
    y = g.op("MatMul", x, g.weight(x.shape[-1], columns, fan_in=x.shape[-1]))
    return g.op("Add", y, g.weight(columns)) if g.chance() else y


def linear(g, x):
    require(x.rank)
    return project(g, x, width(g, x.shape[-1]))


def matmul_constant(g, x):
    """A constant on either side: a matrix, a vector or a batch that broadcasts."""
    require(x.rank > 1 and g.solid(*x.shape))
    left = g.chance()
    depth = x.shape[-2 if left else -1]
    batch = [size if static(size) and g.chance(0.7) else 1 for size in x.shape[g.randint(0, x.rank) : -2]]
    matrix = (width(g, depth), depth) if left else (depth, width(g, depth))
    weight = g.weight(*([depth] if g.chance(0.2) else [*batch, *matrix]), fan_in=depth)
    return g.op("MatMul", *([weight, x] if left else [x, weight]))


def flip(g, x):
    return permute(g, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def matmul(g, x):
    require(x.rank > 1 and g.solid(*x.shape))
    y = operand(g, x)
    require(y.rank > 1 and y.shape[-2:] == x.shape[-2:])
    x, y = g.sample([x, g.op("Tanh", y)], 2)
    return g.op("MatMul", *((flip(g, x), y) if g.chance() else (x, flip(g, y))))


def gemm(g, x):
    require(x.rank > 1)
    if x.rank > 2:
        x = reshape(g, x, [prod(x.shape[:-1]), x.shape[-1]])
    require(g.solid(*x.shape))
    flags, side = [g.randint(0, 1), g.randint(0, 1)], g.randint(0, 1)
    depth, free = x.shape if flags[side] != side else x.shape[::-1]
    other = width(g, depth)
    weight = g.weight(*((depth, other) if flags[1 - side] == side else (other, depth)), fan_in=depth)
    rows, columns = (size if static(size) else 1 for size in ((other, free) if side else (free, other)))
    bias = g.weight(*g.choice([(), (columns,), (1, columns), (rows, 1), (rows, columns)]))
    inputs = [*([weight, x] if side else [x, weight]), *[bias] * (g.opset < 11 or g.chance(0.7))]
    factors = {"alpha": g.choice([None, 0.5]), "beta": g.choice([None, 2.0])}
    return g.op("Gemm", *inputs, transA=flags[0], transB=flags[1], **factors)


def einsum(g, x):
    require(g.solid(*x.shape))
    letters = "abcdef"[: x.rank]
    sizes = dict(zip(letters, x.shape, strict=True)) | {"z": width(g, 3)}
    shared = [letters[axis] for axis in g.axes(x, static)]
    summed = shared[: g.randint(1, 2)]
    second, kept = [*shared, "z"], [letter for letter in sizes if letter not in summed]
    second, kept = ("".join(g.sample(term, len(term))) for term in (second, kept))
    weight = g.weight(*map(sizes.get, second), fan_in=prod(map(sizes.get, summed)))
    return g.op("Einsum", x, weight, equation=f"{letters},{second}->{kept}", shape=[*map(sizes.get, kept)])


def qdq_matmul(g, x):
    require(x.rank > 1)
    weight = int8_weight(g, x.shape[-1], width(g, x.shape[-1]), axis=1)
    return per_tensor(g, g.op("MatMul", g.op("DequantizeLinear", *quantized(g, x)), weight))


def int4_matmul(g, x):
    require(x.rank > 1)
    return g.op("MatMul", x, int4_weight(g, x.shape[-1], width(g, x.shape[-1])))


def integer_matmul(g, x):
    require(x.rank > 1 and static(x.shape[-1] * 8) and g.solid(*x.shape))
    y, scale, zero = quantized(g, x)
    columns = width(g, 3)
    # Small weights, since some kernels saturate pairs of products at 16 bits.
    weight = g.constant(g.draw((x.shape[-1], columns)) * 8, np.int8)
    weight_scale, weight_zero = scales(g, g.choice([(), columns]), np.int8, 1 / 32)
    if g.chance():
        sums = perhaps_transpose(g, g.op("MatMulInteger", y, weight, zero, weight_zero))
        return g.op("Mul", g.op("Cast", sums, to=TensorProto.FLOAT), g.floats(1 / 256))
    result = scales(g, (), np.uint8)
    y = g.op("QLinearMatMul", y, scale, zero, weight, weight_scale, weight_zero, *result)
    return g.op("DequantizeLinear", perhaps_transpose(g, y), *result)


def three(g, x, axis):
    """The thirds of an axis."""
    size = x.shape[axis] // 3
    if g.chance():
        return g.moved("Split", x, 13, count=3, split=[size] * 3, axis=axis)
    return [take(g, x, [axis], [n * size], [(n + 1) * size]) for n in range(3)]


def attention(g, x):
    """One fused projection, parted into queries, keys and values in each way that models do."""
    require(x.rank == 3 and g.solid(*x.shape))
    heads, size = g.randint(1, 3), g.randint(2, 3)
    fused, tokens = project(g, x, 3 * heads * size), x.shape[:2]
    match g.randrange(4):
        case 0:
            parts = [
                permute(g, reshape(g, y, [*tokens, heads, size]), [0, 2, 1, 3]) for y in three(g, fused, 2)
            ]
        case 1:
            parts = three(g, permute(g, reshape(g, fused, [*tokens, heads, 3 * size]), [0, 2, 1, 3]), 3)
        case way:
            stack = permute(g, reshape(g, fused, [*tokens, 3, heads, size]), [2, 0, 3, 1, 4])
            if way == 2:
                parts = [g.op("Gather", stack, g.ints(n)) for n in range(3)]
            else:
                parts = [g.moved("Squeeze", y, 13, axes=[0])[0] for y in three(g, stack, 0)]
    queries, keys, values = parts
    scores = g.op("MatMul", g.op("Tanh", queries) if g.chance() else unary(g, queries), flip(g, keys))
    y = g.op("MatMul", g.op("Softmax", g.op("Mul", scores, g.floats(0.25)), axis=3), values)
    y = reshape(g, permute(g, y, [0, 2, 1, 3]), [*tokens, heads * size])
    return linear(g, y) if g.chance() else y


STEPS = {
    conv: 9,
    conv_transpose: 2,
    qdq_conv: 5,
    pool: 2,
    global_pool: 2,
    channel_norm: 2.5,
    recurrent: 3,
    linear: 4,
    matmul_constant: 4,
    matmul: 6,
    gemm: 3,
    einsum: 2.5,
    qdq_matmul: 3,
    int4_matmul: 3,
    integer_matmul: 3,
    attention: 7,
}
