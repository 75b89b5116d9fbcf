"""Steps made of other steps: a pair of Transposes round a few, and the bodies of If, Loop and Scan."""

import math

from onnx import TensorProto, helper

from . import axes, layers, pointwise, views
from .builder import Value, require, static
from .views import inverse, permute


def step(g, x, table=None):
    table = table or STEPS
    while True:
        with g.attempt():
            y = g.choices(list(table), list(table.values()))[0](g, x)
            require(y.rank)
            g.values.append(y)
            return y


def sandwich(g, x):
    require(x.rank > 1)
    perm = g.sample(range(x.rank), x.rank)
    perm = perm[::-1] if perm == sorted(perm) else perm
    y = permute(g, x, perm)
    for _ in range(g.choice([1, 1, 2, 3])):
        y = step(g, y, PLAIN)
    return permute(g, y, inverse(perm)) if y.rank == x.rank else views.transpose(g, y)


def same_shape(g, x):
    """A few steps that end in the shape that they began with."""
    for _ in range(10):
        with g.attempt():
            y = sandwich(g, x) if g.chance(0.7) else step(g, x)
            require(y.shape == x.shape)
            return y
    return pointwise.unary(g, x)


def control(g, kind, inputs, shapes, **attributes):
    results = [Value(g.name(kind.lower()), tuple(shape), digits=math.inf) for shape in shapes]
    g.nodes.append(helper.make_node(kind, [x.name for x in inputs], [y.name for y in results], **attributes))
    return results


def carried(g, shape):
    # Inexact, since the second iteration reads what the first one rounded.
    return Value(g.name("carried"), shape, digits=math.inf)


def if_(g, x):
    require(g.depth < 2)
    total = g.op("ReduceSum", g.inputs[0], keepdims=0)
    then, otherwise = (g.body([], lambda: [same_shape(g, x)]) for _ in range(2))
    condition = g.op("Greater", total, g.floats(0))
    return control(g, "If", [condition], [x.shape], then_branch=then, else_branch=otherwise)[0]


def loop(g, x):
    require(g.depth < 2)
    trip, going = Value(g.name("trip"), (), TensorProto.INT64), Value(g.name("going"), (), TensorProto.BOOL)
    body = g.body([trip, going, carried(g, x.shape)], lambda _, going, y: [going, same_shape(g, y)])
    return control(g, "Loop", [g.ints(g.randint(0, 3)), g.constant(True), x], [x.shape], body=body)[0]


def scan(g, x):
    require(g.depth < 2 and x.rank > 1 and g.solid(*x.shape))
    axis = g.axis(x, lambda size: static(size) and size <= 8)
    shape = x.shape[:axis] + x.shape[axis + 1 :]

    def iterate(state, item):
        y = g.op("Tanh", g.op("Add", g.op("Mul", state, g.floats(0.5)), same_shape(g, item)))
        return [y, y]

    start = axes.reduced(g, "ReduceMax", x, [axis], keepdims=0)
    body = g.body([carried(g, shape), carried(g, shape)], iterate)
    options = {"num_scan_inputs": 1, "scan_input_axes": [axis], "scan_output_axes": [axis]}
    return control(g, "Scan", [start, x], [shape, x.shape], body=body, **options)[1]


# Each step with how often it is drawn. Those that seldom fit are drawn more often.
PLAIN = views.STEPS | pointwise.STEPS | axes.STEPS | layers.STEPS
STEPS = PLAIN | {sandwich: 50, if_: 1.2, loop: 0.8, scan: 0.8}
