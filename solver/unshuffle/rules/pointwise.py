"""Pointwise operators take any order, and a smaller operand takes the order restricted to its axes."""

from dataclasses import dataclass
from itertools import dropwhile

from unshuffle.algebra.size import Shape, nominal, product
from unshuffle.rules.loops import Frame, Loops, looping
from unshuffle.rules.order import Operand, Order, aligned
from unshuffle.rules.rule import Argument, Call, Overhead, Overheads, Read, Rule
from unshuffle.shapes import parameters
from unshuffle.shapes.site import Site, Unknown

# Their further inputs are scalars, or give only a type.
_FIRST_ONLY = ("Clip", "CastLike")
POINTWISE = frozenset(
    (*parameters.UNARY, *parameters.BROADCASTING, *parameters.PREDICATES, *_FIRST_ONLY, "Cast", "Where")
)


def pointwise(site: Site) -> Rule:
    rank = len(site.result())
    shapes = [site.shape(index) for index in range(1 if site.op_type in _FIRST_ONLY else len(site.inputs))]
    operands = [None if shape == () else aligned(shape, rank) for shape in shapes]
    operands += [None] * (len(site.inputs) - len(shapes))

    def write(frame: Frame) -> Call:
        inputs: dict[int, Argument] = {}
        for index in (index for index, operand in enumerate(operands) if operand):
            shape = frame.shape(index)
            # A bias has to stay a vector for runtimes to fuse it.
            lower = len(shapes[index]) < rank or shape != frame.shape(-1)
            inputs[index] = Read(index, _trimmed(shape) if lower and site.input(index).constant else shape)
        if all(
            len(read.shape or ()) < len(frame.slots) for read in inputs.values() if isinstance(read, Read)
        ):
            inputs = {index: frame.read(index) for index in inputs}
        return Call(inputs, [frame.shape(-1)])

    return looping(Loops((*operands, aligned(site.result()))), write)


def _trimmed(shape: Shape) -> Shape:
    return tuple(dropwhile(lambda extent: extent == 1, shape))


def quantization(site: Site) -> Rule:
    """Scales and zero points follow the data: along one axis, in blocks, or as scalars."""
    data, scales, blocked = aligned(site.shape()), site.shape(1), site.attribute("block_size")
    given = [index for index in (1, 2) if site.has(index)]
    axis = site.axis(1) if blocked or product(scales) != 1 else None
    if axis is not None and (
        any(site.shape(index) != scales for index in given)
        or (len(scales) != len(data.shape) if blocked else scales != (data.shape[axis],))
    ):
        raise Unknown("the scales do not fit the data")
    held = None if axis is None else aligned(scales) if blocked else Operand((axis,), scales)
    operands = (data, *(held if site.has(index) else None for index in range(1, len(site.inputs))), data)

    def write(frame: Frame) -> Call:
        if axis is None:
            return Call({0: frame.read(0)}, [frame.shape(-1)], {"axis": None})
        inputs = {index: frame.read(index) if blocked else Read(index) for index in given}
        return Call({0: frame.read(0), **inputs}, [frame.shape(-1)], {"axis": frame.position(axis)})

    if axis is not None and blocked:
        return looping(Loops(operands, active=((axis, 1),)), write)
    # A Reshape before a QuantizeLinear would part it from its operator.
    together = frozenset(() if axis is None else (axis,))
    return looping(Loops(operands, together=together), write, follows=site.op_type == "QuantizeLinear")


@dataclass(frozen=True)
class _PerChannel(Loops):
    def count(self, order: Order) -> Overheads:
        """The kernel runs over what follows the channels, however little that is."""
        last = max(at for at, part in enumerate(order) if part.axis == 1)
        return ((Overhead.RUN, nominal(product(map(self.extent, order[: last + 1])))),)


def batch_normalization(site: Site) -> Rule:
    """Pointwise at inference, but the channels have to be axis 1, so what precedes them is merged."""
    data = aligned(site.shape())
    if len(site.outputs) > 1 or site.attribute("training_mode"):
        raise Unknown("it is in training mode")
    if len(data.shape) < 2 or any(site.shape(index) != data.shape[1:2] for index in range(1, 5)):
        raise Unknown("the parameters do not fit the channels")

    def write(frame: Frame) -> Call:
        at, shape = frame.position(1), frame.shape(0)
        shape = (product(shape[:at]), *shape[at:])
        return Call({0: Read(0, shape)}, [shape])

    channels = Operand((1,), data.shape[1:2])
    return looping(_PerChannel((data, *[channels] * 4, data), together=frozenset([1])), write)
