"""ONNX Runtime's own operators, other than FusedMatMul, which is a product like any other."""

from unshuffle.algebra.size import product
from unshuffle.rules.loops import Frame, Loops, looping
from unshuffle.rules.order import aligned
from unshuffle.rules.rule import Call, Read, Rule
from unshuffle.shapes.site import Site, Unknown


def rowwise(site: Site) -> Rule:
    """Operators that treat each row of their last axis alike, so the other axes may come in any order."""
    shape, skips = site.shape(), site.op_type.startswith("com.microsoft.Skip")
    if len(shape) < 2 or shape[-1] == 1 or site.axis(-1) != len(shape) - 1:
        raise Unknown("it does not work on rows")
    if len(site.outputs) > 1 or (skips and site.shape(1) != shape):
        raise Unknown("it has further operands that depend on the rows")
    count, last = 1 + skips, len(shape) - 1

    def write(frame: Frame) -> Call:
        rows = frame.shape(0)[:-1]
        # The kernels with a residual take three axes at most.
        rows = (rows[0], product(rows[1:])) if skips and len(rows) > 2 else rows or (1,)
        return Call({at: Read(at, (*rows, shape[-1])) for at in range(count)}, [(*rows, site.result()[-1])])

    held = (*[aligned(shape)] * count, *[None] * (len(site.inputs) - count), aligned(site.result()))
    return looping(Loops(held, ((last, 1),), frozenset([last]), innermost=True), write)
