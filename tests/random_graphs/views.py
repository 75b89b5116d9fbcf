"""Steps that only move elements. A step takes the builder and a float value, and returns another."""

from math import prod

from .builder import require, static


def permute(g, x, perm):
    perm = list(perm)
    if perm == sorted(perm) and (x.rank == 0 or g.chance(0.9)):
        return x
    default = perm == sorted(perm, reverse=True) and g.chance()
    return g.op("Transpose", x, perm=None if default else perm)


def inverse(perm):
    return sorted(range(len(perm)), key=perm.__getitem__)


def transpose(g, x):
    return permute(g, x, g.sample(range(x.rank), x.rank))


def perhaps_transpose(g, x):
    return transpose(g, x) if g.chance() else x


def read_size(g, x, axis):
    """The size of an axis as a vector of one, in one of the ways that exporters write it."""
    if g.opset >= 15 and g.chance(0.3):
        return g.op("Shape", x, start=axis, end=axis + 1)
    shape = g.op("Shape", x)
    if g.opset >= 10 and g.chance(0.3):
        return g.op("Slice", shape, g.ints([axis]), g.ints([axis + 1]))
    if g.chance():
        return g.op("Gather", shape, g.ints([axis]))
    return g.moved("Unsqueeze", g.op("Gather", shape, g.ints(axis)), 13, axes=[0])[0]


def compute_size(g, x, size):
    if size in x.shape and (not static(size) or g.chance(0.2)):
        return read_size(g, x, x.shape.index(size))
    count, symbols = g.factor(size)
    result = g.ints([count]) if count != 1 or not symbols else None
    for prime in symbols:
        source, axis = g.symbols[prime]
        term = read_size(g, source, axis)
        if source.shape[axis] != prime:
            term = g.op("Div", term, g.ints([source.shape[axis] // prime]))
        result = g.op("Mul", term, result) if result else term
    return result


def compute_shape(g, x, sizes):
    if static(*sizes) and (not sizes or g.chance(0.9)):
        return g.ints(sizes)
    return g.op("Concat", *(compute_size(g, x, size) for size in sizes), axis=0)


def reshape(g, x, shape):
    target, allowzero = list(shape), g.opset >= 14 and g.chance(0.6 if g.empty else 0.2)
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=False)):
        if old == new and not allowzero and g.chance(0.2 if g.solid(new) else 1):
            target[axis] = 0
    axis = g.randrange(len(shape))
    if g.chance(0.4) and g.solid(*shape[:axis], *shape[axis + 1 :]):
        target[axis] = -1
    require(allowzero or g.solid(*target))  # A computed 0 would mean "copy".
    return g.op("Reshape", x, compute_shape(g, x, target), shape=shape, allowzero=allowzero or None)


def cut(g, size):
    """Two factors of a size, neither of them 1."""
    count, symbols = g.factor(size)
    divisors = [d for d in (*range(2, count + 1), *symbols) if size % d == 0 and d < size]
    require(divisors)
    divisor = g.choice(divisors)
    return g.sample([divisor, size // divisor], 2)


def split_axis(g, x):
    axis = g.axis(x, lambda size: size > 3)
    return reshape(g, x, [*x.shape[:axis], *cut(g, x.shape[axis]), *x.shape[axis + 1 :]])


def merge_axes(g, x):
    require(x.rank > 1)
    start = g.randrange(x.rank - 1)
    end = start + g.choice([2, 2, 3])
    return reshape(g, x, [*x.shape[:start], prod(x.shape[start:end]), *x.shape[end:]])


def recut_axes(g, x):
    """Mostly uneven, as 6×4 read as 4×6."""
    require(x.rank > 1)
    axis = g.randrange(x.rank - 1)
    return reshape(g, x, [*x.shape[:axis], *cut(g, prod(x.shape[axis : axis + 2])), *x.shape[axis + 2 :]])


def flatten(g, x):
    return g.op("Flatten", x, axis=g.spell(g.axis(x), x))


def squeeze(g, x):
    if static(*x.shape) and prod(x.shape) > 1 and g.chance(0.2):
        return g.op("Squeeze", x)
    axes = sorted(g.axes(x, lambda size: size == 1))
    return g.moved("Squeeze", x, 13, axes=[g.spell(axis, x) for axis in axes])[0]


def unsqueeze(g, x):
    count = g.choice([1, 1, 2])
    return g.moved("Unsqueeze", x, 13, axes=sorted(g.sample(range(x.rank + count), count)))[0]


def depth_to_space(g, x):
    require(x.rank == 4 and x.shape[1] % 4 == 0 and g.solid(*x.shape))
    return g.op("DepthToSpace", x, blocksize=2, mode=g.choice(["DCR", "CRD"]) if g.opset >= 11 else None)


def space_to_depth(g, x):
    require(x.rank == 4 and x.shape[2] % 2 == x.shape[3] % 2 == 0 and g.solid(*x.shape))
    return g.op("SpaceToDepth", x, blocksize=2)


def channel_shuffle(g, x):
    axis = g.axis(x, lambda size: size > 3)
    y = reshape(g, x, [*x.shape[:axis], *cut(g, x.shape[axis]), *x.shape[axis + 1 :]])
    y = permute(g, y, [*range(axis), axis + 1, axis, *range(axis + 2, y.rank)])
    return reshape(g, y, x.shape)


STEPS = {
    transpose: 6,
    split_axis: 6,
    merge_axes: 4,
    recut_axes: 2,
    flatten: 0.5,
    squeeze: 3,
    unsqueeze: 1.5,
    depth_to_space: 6,
    space_to_depth: 6,
    channel_shuffle: 1.5,
}
