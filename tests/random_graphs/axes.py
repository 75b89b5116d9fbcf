"""Steps that act along some axes and leave the others alone."""

import numpy as np
from onnx import TensorProto

from .builder import require, static
from .pointwise import clamp, earlier, unary
from .views import compute_shape, perhaps_transpose

END = 2**63 - 1
REDUCTIONS = "L1 L2 LogSumExp Max Mean Mean Min Sum Sum"


def resized(x, sizes):
    return [sizes.get(axis, size) for axis, size in enumerate(x.shape)]


def concat(g, x):
    axis = g.axis(x)
    makers = [lambda: earlier(g, x), lambda: unary(g, x), lambda: g.weight(*resized(x, {axis: 2}))]
    parts = [x, *(g.choice(makers)() for _ in range(g.randint(1, 2)))]
    require(all(resized(y, {axis: 0}) == resized(x, {axis: 0}) for y in parts))
    return g.op("Concat", *g.sample(parts, len(parts)), axis=g.spell(axis, x))


def split(g, x):
    axis = g.axis(x, lambda size: static(size) and size > 1)
    size, first = x.shape[axis], g.randrange(1, x.shape[axis])
    if (size % 2 == 0 or g.opset >= 18) and g.chance():
        parts = g.ops("Split", 2, x, axis=g.spell(axis, x), num_outputs=2 if g.opset >= 18 else None)
    else:
        parts = g.moved("Split", x, 13, count=2, split=[first, size - first], axis=g.spell(axis, x))
    if g.chance():
        return g.op("Concat", unary(g, parts[1]), parts[0], axis=axis)
    g.values.extend(parts)
    return g.choice(parts)


def take(g, x, axes, starts, ends, steps=None):
    if g.opset < 10:
        require(not steps or set(steps) == {1})
        return g.op("Slice", x, starts=starts, ends=ends, axes=axes)
    leading = axes == list(range(x.rank)) and g.chance()
    axes = None if leading else g.ints([g.spell(axis, x) for axis in axes])
    return g.op("Slice", x, g.ints(starts), g.ints(ends), axes, steps and g.ints(steps))


def slice_(g, x):
    def window(size):
        whole = [(0, END, 2), (-1, -END, -1), (-1, -END, -2)]
        if not static(size):
            return g.choice(whole)
        start = g.randrange(size) // 2
        end = g.randint(start + 1, size)
        return g.choice([g.choice(whole), (start, end, 1), (start - size, END, 1)])

    axes = g.axes(x, g.solid)
    starts, ends, steps = map(list, zip(*(window(x.shape[axis]) for axis in axes), strict=True))
    return take(g, x, axes, starts, ends, None if set(steps) == {1} and g.chance() else steps)


def pad(g, x):
    mode = g.choice(["constant", "constant", "edge", "reflect", *["wrap"] * (g.opset >= 19)])
    require(g.solid(*x.shape))
    padded = g.axes(x, lambda size: mode in ("constant", "edge") or (static(size) and size > 2))
    named = g.opset >= 18 and g.chance()
    axes = padded if named else range(x.rank)
    pads = [g.randint(0, 2) * (axis in padded) for axis in [*axes, *axes]]
    if g.opset < 11:
        return g.op("Pad", x, pads=pads, mode=mode, value=1.0)
    names = [g.ints([g.spell(axis, x) for axis in axes])] if named else []
    return g.op("Pad", x, g.ints(pads), g.floats(0.5) if g.chance() else None, *names, mode=mode)


def indices(g, size, shape):
    drawn = g.arrays.integers(-size if g.opset >= 11 else 0, size, shape)
    return g.constant(drawn, g.choice([np.int32, np.int64]))


def gather(g, x):
    axis = g.axis(x, static)
    shape = g.choice([(), (), (1,), (3,), (x.shape[axis],), (2, 3)])
    return g.op("Gather", x, indices(g, x.shape[axis], shape), axis=g.spell(axis, x))


def gather_elements(g, x):
    require(static(*x.shape))
    axis = g.axis(x)
    shape = resized(x, {g.axis(x): 1, axis: g.randint(1, 4)} if g.chance() else {})
    return g.op("GatherElements", x, indices(g, x.shape[axis], shape), axis=g.spell(axis, x))


def tile(g, x):
    axes = g.axes(x)
    return g.op("Tile", x, g.ints([1 + (axis in axes) for axis in range(x.rank)]))


def expand(g, x):
    shape = [2] * g.chance(0.2) + resized(x, dict.fromkeys(g.axes(x, lambda size: size == 1), 3))
    target = [1 if size != 3 and g.chance() else size for size in shape[-x.rank :]]
    return g.op("Expand", x, compute_shape(g, x, shape[: -x.rank] + target), shape=shape)


def top_k(g, x):
    require(g.solid(*x.shape))
    axis = g.axis(x, static)
    k, options = g.randint(1, x.shape[axis]), {"axis": g.spell(axis, x)}
    if g.opset >= 11:
        options["largest"] = g.randint(0, 1)
    best, places = (
        g.ops("TopK", 2, x, g.ints([k]), **options) if g.opset >= 10 else g.ops("TopK", 2, x, k=k, **options)
    )
    if not x.exact or g.chance(0.3):
        return best
    return g.op("Add", best, g.op("Cast", places, to=TensorProto.FLOAT))


def cumsum(g, x):
    axis = g.ints(g.spell(g.axis(x), x))
    return g.op("CumSum", x, axis, exclusive=g.randint(0, 1), reverse=g.randint(0, 1))


def one_hot(g, x):
    require(x.exact and x.rank and g.solid(*x.shape))
    classes = perhaps_transpose(g, g.op("Cast", clamp(g, g.op("Abs", x), 0.0, 2.0), to=TensorProto.INT64))
    axis = g.randint(0, x.rank)
    shape = [*classes.shape[:axis], 3, *classes.shape[axis:]]
    axis = -1 if axis == x.rank else axis
    return g.op("OneHot", classes, g.ints(3), g.floats([-0.5, 1]), axis=axis, shape=shape)


def resize(g, x):
    require(g.opset >= 10 and g.solid(*x.shape))
    mode = g.choice(["nearest", "linear", *["cubic"] * (g.opset >= 11)])
    require(mode == "nearest" or x.rank in (2, 4))
    changed = g.axes(x) if mode == "nearest" else [x.rank - 2, x.rank - 1]
    if mode == "linear" and x.rank == 4 and g.chance(0.3):
        changed = [1, 2]
    factors = {axis: 0.5 if x.shape[axis] % 2 == 0 and g.chance(0.3) else 2 for axis in changed}
    shape = resized(x, {axis: int(x.shape[axis] * 2 * factor) // 2 for axis, factor in factors.items()})
    named = g.opset >= 18 and g.chance()
    axes = changed if named else range(x.rank)
    if g.opset >= 11 and g.chance():
        amount = [g.floats([]) if g.opset < 13 else None, compute_shape(g, x, [shape[a] for a in axes])]
    else:
        amount = [g.floats([factors.get(axis, 1) for axis in axes])]
    if g.opset < 11:
        return g.op("Resize", x, *amount, mode=mode, shape=shape)
    options = {
        "coordinate_transformation_mode": g.choice([None, "asymmetric", "align_corners"]),
        "axes": changed if named else None,
    }
    return g.op(
        "Resize", x, g.floats([]) if g.opset < 13 else None, *amount, mode=mode, shape=shape, **options
    )


def reduced(g, kind, x, axes, keepdims=1):
    axes = [g.spell(axis, x) for axis in axes] if g.solid(*x.shape) else axes
    return g.moved(kind, x, 13 if kind == "ReduceSum" else 18, axes=axes, keepdims=keepdims)[0]


def reduce(g, x):
    kind = "Reduce" + g.choice(REDUCTIONS.split())
    if g.chance(0.05) and g.solid(*x.shape):
        return g.op(kind, x)
    y = reduced(g, kind, x, g.axes(x, g.solid), keepdims=int(g.chance(0.6)))
    return g.op("Sub", x, y) if y.rank == x.rank and g.chance() else y


def argmax(g, x):
    require(x.exact and g.solid(*x.shape))
    options = {"keepdims": g.randint(0, 1), "select_last_index": g.randint(0, 1) if g.opset >= 12 else None}
    y = g.op(g.choice(["ArgMax", "ArgMin"]), x, axis=g.spell(g.axis(x), x), **options)
    return g.op("Cast", y, to=TensorProto.FLOAT)


def softmax(g, x):
    require(x.rank > 1 and g.solid(*x.shape))
    axis = g.choice([None, x.rank - 1, g.spell(g.axis(x), x)])
    return g.op(g.choice(["Softmax", "Softmax", "LogSoftmax"]), x, axis=axis)


def layer_norm(g, x):
    require(x.rank and g.solid(*x.shape))
    kind, axis = g.choice(["Layer", "RMS"][: 1 + (g.opset >= 23)]), g.choice([x.rank - 1, g.axis(x)])
    parameters = [g.weight(*x.shape[axis:]) for _ in range(1 + (kind == "Layer" and g.chance(0.7)))]
    # A large epsilon keeps a row of nearly equal values from amplifying its rounding errors.
    return g.op(f"{kind}Normalization", x, *parameters, axis=g.spell(axis, x), epsilon=0.1, shape=x.shape)


def decomposed_norm(g, x):
    axes = g.choice([[g.axis(x)], [x.rank - 1], g.axes(x)])
    require(g.solid(*(x.shape[axis] for axis in axes)))
    centred = g.op("Sub", x, reduced(g, "ReduceMean", x, axes))
    variance = reduced(g, "ReduceMean", g.op("Pow", centred, g.floats(2)), axes)
    return g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, g.floats(0.1))))


def trilu(g, x):
    require(x.rank > 1 and g.solid(*x.shape))
    return g.op("Trilu", x, upper=g.randint(0, 1))


STEPS = {
    concat: 4,
    split: 2,
    slice_: 2.5,
    pad: 2,
    gather: 2,
    gather_elements: 1.5,
    tile: 1,
    expand: 2,
    top_k: 1,
    cumsum: 1,
    one_hot: 1.5,
    resize: 4,
    reduce: 3,
    argmax: 1.5,
    softmax: 2.5,
    layer_norm: 4,
    decomposed_norm: 1,
    trilu: 0.5,
}
