"""Pointwise operators take any order, and a smaller operand takes the order restricted to its axes."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import dropwhile

from unshuffle.algebra.layout import Layout
from unshuffle.algebra.size import Shape, nominal, product, strides
from unshuffle.rules.loops import Frame, Loops, looping
from unshuffle.rules.order import Operand, Order, aligned
from unshuffle.rules.rule import Argument, Call, Read, Rule, Variant
from unshuffle.shapes import parameters
from unshuffle.shapes.operators import replaced
from unshuffle.shapes.site import Site, Unknown
from unshuffle.targets import Overhead, Overheads

# Their further inputs are scalars, or give only a type.
_FIRST_ONLY = ("Clip", "CastLike")
POINTWISE = frozenset(
    (
        *parameters.UNARY,
        *parameters.CONTRIB_UNARY,
        *parameters.BROADCASTING,
        *parameters.PREDICATES,
        *_FIRST_ONLY,
        "Cast",
        "Where",
    )
)


@dataclass(frozen=True)
class _Lanewise(Loops):
    def variants(self, operand: int, layout: Layout) -> Iterable[Variant]:
        """Padding passes: it is computed on like the rest, as a longer axis."""
        seed, padding = self.operands[operand], layout.padding
        if padding is None:
            yield from super().variants(operand, layout)
        elif seed and padding.extent > 1 and (at := padding.axis(seed.shape)) is not None:
            axis = seed.axes[at]
            places = [
                each.axes.index(axis) if each and each.size(axis) != 1 else None for each in self.operands
            ]
            pairs = list(zip(self.operands, places, strict=True))
            wide = Loops(
                tuple(
                    each
                    if not each or at is None
                    else each._replace(shape=replaced(each.shape, at, padding.padded))
                    for each, at in pairs
                )
            )
            pads = [
                padding._replace(step=strides(each.shape)[at]) if each and at is not None else None
                for each, at in pairs
            ]
            for variant in wide.variants(operand, Layout(layout.pieces)) if axis not in self.grains else ():
                found = (Layout(each.pieces, pad) for each, pad in zip(variant.layouts, pads, strict=True))
                yield variant._replace(layouts=tuple(found))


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

    # Integer kernels may trap on what padding holds.
    floating = all(
        facts.dtype is not None and facts.dtype.is_floating_point()
        for facts in (site.input(0), *site.outputs)
    )
    return looping((_Lanewise if floating else Loops)((*operands, aligned(site.result()))), write)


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
