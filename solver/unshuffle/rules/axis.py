"""Operators that act along some axes take any order that keeps those whole.

Concat, Split and Slice need only the outer part of their axis, down to the grain that their offsets share.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from unshuffle.algebra.size import Shape, Size, divide, gcd, nominal, product
from unshuffle.rules.loops import Frame, Loops, looping
from unshuffle.rules.order import Operand, Order, Part, aligned
from unshuffle.rules.rule import Argument, Call, Hints, Read, Rule, Sizes, Variant
from unshuffle.shapes import parameters
from unshuffle.shapes.operators import replaced
from unshuffle.shapes.site import Site, Unknown, positive
from unshuffle.targets import Overhead, Overheads


def operands(site: Site, count: int = 1, results: Sequence[Shape] = ()) -> tuple[Operand | None, ...]:
    """The first `count` inputs and the outputs, all of one rank. Further inputs are taken as they are."""
    inputs = [site.shape(index) for index in range(count)]
    results = results or [site.result(index) for index in range(len(site.outputs))]
    if len(set(map(len, (*inputs, *results)))) != 1:
        raise Unknown("the operands' ranks differ")
    return (*map(aligned, inputs), *[None] * (len(site.inputs) - count), *map(aligned, results))


def whole(axes: Iterable[int]) -> tuple[tuple[int, Size], ...]:
    return tuple((axis, 1) for axis in axes)


def call(site: Site, frame: Frame, inputs: Mapping[int, Argument] | None = None, **attributes: Any) -> Call:
    """The node with its loop operands in the frame's shapes."""
    held = [index for index, operand in enumerate(frame.loops.operands) if operand]
    reads = {index: frame.read(index) for index in held if index < len(site.inputs)}
    results = [frame.shape(index) for index in held if index >= len(site.inputs)]
    return Call({**reads, **(inputs or {})}, results, attributes)


def _along(site: Site, axis: int, loops: Loops) -> Rule:
    return looping(loops, lambda frame: call(site, frame, axis=frame.position(axis)))


def dynamic_quantization(site: Site) -> Rule:
    """It acts along no axis: the range that it takes of the whole tensor is the same in any order."""
    data = aligned(site.shape())
    if len(site.outputs) != 3:
        raise Unknown("it lacks an output")
    return looping(
        Loops((data, data, None, None)), lambda frame: Call({0: frame.read(0)}, [frame.shape(0), (), ()])
    )


def single_axis(site: Site) -> Rule:
    axis = site.axis(-1)
    return _along(site, axis, Loops(operands(site), whole([axis])))


def elements(site: Site) -> Rule:
    """GatherElements and ScatterElements. An extent of 1 in the indices takes one element, not all."""
    axis, held = site.axis(0), operands(site, len(site.inputs))
    differing = (at for at, (a, b) in enumerate(zip(site.shape(0), site.shape(1), strict=True)) if a != b)
    return _along(site, axis, Loops(held, whole(sorted({axis, *differing}))))


def concat(site: Site) -> Rule:
    axis, held = site.axis(0), operands(site, len(site.inputs))
    grain = gcd(*(operand.size(axis) for operand in held if operand))
    return _along(site, axis, Loops(held, ((axis, grain),)))


def split(site: Site) -> Rule:
    axis, held = site.axis(0), operands(site)
    extents = [operand.size(axis) for operand in held if operand]
    grain = gcd(*extents) if all(isinstance(extent, int) for extent in extents) else 1

    def write(frame: Frame) -> Call:
        if frame.unit(axis) == 1:
            return call(site, frame, axis=frame.position(axis))
        sizes = tuple(divide(extent, frame.unit(axis)) for extent in extents[1:])
        if site.opset < 13:
            return call(site, frame, axis=frame.position(axis), split=sizes)
        return call(site, frame, {1: Sizes(sizes)}, axis=frame.position(axis), num_outputs=None)

    return looping(Loops(held, ((axis, grain),)), write)


def slice_(site: Site) -> Rule:
    shape, ranges = site.shape(), parameters.ranges(site)
    taken = {bounds.axis: parameters.static_range(bounds, shape[bounds.axis]) for bounds in ranges}
    spans = {axis: (each.start, each.stop) for axis, each in taken.items() if each and each.step == 1}
    cuttable = spans.keys() == taken.keys()
    grains = tuple((axis, gcd(shape[axis], *spans[axis]) if cuttable else 1) for axis in taken)

    def write(frame: Frame) -> Call:
        lists: dict[str, Shape] = {"axes": tuple(map(frame.position, taken))}
        if any(frame.unit(axis) != 1 for axis in taken):
            for side, name in enumerate(("starts", "ends")):
                lists[name] = tuple(divide(span[side], frame.unit(axis)) for axis, span in spans.items())
        if site.opset < 10:
            return call(site, frame, None, **lists)
        dtype, index = site.input(1).dtype or ir.DataType.INT64, {"starts": 1, "ends": 2, "axes": 3}
        return call(site, frame, {index[name]: Sizes(sizes, dtype) for name, sizes in lists.items()})

    return looping(Loops(operands(site), grains), write)


def pad(site: Site) -> Rule:
    padded = {axis: amounts for axis, amounts in enumerate(parameters.pads(site)) if amounts != (0, 0)}

    def write(frame: Frame) -> Call:
        before, after = (
            frame.spread({a: amounts[side] for a, amounts in padded.items()}, 0) for side in (0, 1)
        )
        if site.opset < 11:
            return call(site, frame, pads=before + after)
        return call(site, frame, {1: Sizes(before + after), 3: None})

    # ONNX Runtime's optimizer overlooks `axes` when it moves a Transpose through a Pad, so none is left.
    return looping(Loops(operands(site), whole(padded)), write, follows=site.has(3))


def tile(site: Site) -> Rule:
    repeats = {axis: count for axis, count in enumerate(site.sizes(1) or ()) if count != 1}
    loops = Loops(operands(site), whole(repeats))
    return looping(loops, lambda frame: call(site, frame, {1: Sizes(frame.spread(repeats, 1))}))


def expand(site: Site) -> Rule:
    result = aligned(site.result())
    source, wanted = (
        aligned(tuple(shape), len(result.axes)) for shape in (site.shape(), site.sizes(1) or ())
    )
    if any(result.size(axis) not in (source.size(axis), wanted.size(axis)) for axis in result.axes):
        raise Unknown("which side broadcasts is known only at run time")

    def write(frame: Frame) -> Call:
        pairs = zip(frame.shape(0), frame.shape(-1), strict=True)
        return call(site, frame, {1: Sizes(tuple(1 if have == want else want for have, want in pairs))})

    return looping(Loops((source, None, result)), write)


@dataclass(frozen=True)
class _Gathering(Loops):
    def count(self, order: Order) -> Overheads:
        """Each index is a run of its own. With the axis innermost, the Gather would hide a shuffle."""
        last, result = (
            max(at for at, part in enumerate(order) if part.axis in dict(self.active)),
            self.operands[-1],
        )
        assert result is not None
        return ((Overhead.RUN, nominal(result.volume(order[: last + 1]))),)


def gather(site: Site) -> Rule:
    """The indices stay as they are, and their axes stay one block of the result."""
    axis, indices = site.axis(0), site.shape(1)

    def write(frame: Frame) -> Call:
        at = frame.position(axis)
        return Call({0: frame.read(0)}, [replaced(frame.shape(-1), at, *indices)], {"axis": at})

    result = replaced(site.shape(), axis, product(indices))
    return looping(_Gathering(operands(site, results=[result]), whole([axis])), write)


def one_hot(site: Site) -> Rule:
    result = site.result()
    axis = site.axis(-1, len(result))
    if replaced(result, axis) != site.shape():
        raise Unknown("its sizes cannot be related to its input's")

    def write(frame: Frame) -> Call:
        at = frame.position(axis)
        return Call({0: Read(0, replaced(frame.shape(0), at))}, [frame.shape(-1)], {"axis": at})

    held = (aligned(replaced(result, axis, 1)), None, None, aligned(result))
    return looping(Loops(held, whole([axis])), write)


def cumulative(site: Site) -> Rule:
    axis = positive((site.integers(1) or [0])[0], len(site.shape()))
    loops = Loops(operands(site), whole([axis]))
    return looping(loops, lambda frame: call(site, frame, {1: np.array(frame.position(axis), np.int64)}))


@dataclass(frozen=True)
class _Resizing(Loops):
    resized: frozenset[int] = frozenset()

    def count(self, order: Order) -> Overheads:
        if not self.resized or order[-1].axis in self.resized:
            return super().count(order)
        elements = nominal(product(map(self.extent, order)))
        return (*super().count(order), (Overhead.UNRESIZED_INNERMOST, elements))


@dataclass(frozen=True)
class _Interpolating(_Resizing):
    linear: bool = True

    def accepts(self, order: Order) -> bool:
        """Runtimes interpolate only images: with channels first or, if linearly, last."""
        positions = {at for at, part in enumerate(order) if part.axis in self.resized}
        return len(order) == 4 and (positions <= {2, 3} or (self.linear and positions <= {1, 2}))


def resize(site: Site) -> Rule:
    if site.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise Unknown("it crops to a region")
    shape, (scales, sizes) = site.shape(), parameters.resize_amounts(site)
    resized = {a for a, scale in scales.items() if scale != 1} | {
        a for a, n in sizes.items() if n != shape[a]
    }

    def write(frame: Frame) -> Call:
        axes = [slot[0].axis for slot in frame.slots]
        if sizes:
            return call(site, frame, {3: Sizes(tuple(sizes.get(a, shape[a]) for a in axes))}, axes=None)
        factors = np.array([scales.get(axis, 1) for axis in axes], np.float32)
        return call(site, frame, {1 if site.opset < 11 else 2: factors}, axes=None)

    held, active = operands(site), whole(range(len(shape)))
    mode = site.attribute("mode", "nearest")
    interpolating = _Interpolating(held, active, resized=frozenset(resized), linear=mode == "linear")
    loops = _Resizing(held, active, resized=frozenset(resized)) if mode == "nearest" else interpolating

    def plainly(variant: Variant, hints: Hints) -> Call:
        """No shape at hand is taken: an added unit axis would change which kernel runs."""
        order = variant.recipe[1] if variant.recipe else map(Part, range(len(shape)))
        return write(Frame(loops, tuple((part,) for part in order)))

    return Rule(loops, plainly, follows="axes" in site.node.attributes)
