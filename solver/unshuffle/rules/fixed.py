"""Operators whose axes come in a fixed order. Within an axis such as the channels, any order folds into the
weights, and the node itself stays as it is."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, starmap

from unshuffle.algebra.layout import IDENTITY, Layout
from unshuffle.algebra.size import Shape, Size, product, quotient
from unshuffle.rules.order import Operand, Order, Part
from unshuffle.rules.rule import Call, Freedom, Rule, Variant
from unshuffle.shapes.site import Site, Unknown

# Loop axes. Those named WHOLE are never reordered.
BATCH, GROUP, INPUT, OUTPUT, POSITION, WHOLE = range(6)

# The parts of each axis that is not in its own order.
_Choice = tuple[tuple[int, Order], ...]


@dataclass(frozen=True)
class Fixed(Freedom):
    operands: tuple[Operand | None, ...]
    # Of the first input and the output, where a target asks for it.
    channels_last: bool = False
    form: str = ""

    def variants(self, operand: int, layout: Layout) -> Iterable[Variant]:
        seed = self.operands[operand]
        if seed is None or (order := seed.order(layout)) is None:
            return
        chosen = {
            axis: parts for axis in seed.axes if len(parts := tuple(p for p in order if p.axis == axis)) > 1
        }
        # Positions can be regrouped into an order that was not asked for, but that a neighbour can fold.
        fits = [axis for axis, _ in groupby(part.axis for part in order)] == self._sequence(operand, seed)
        if WHOLE not in chosen and (fits or (self.channels_last and POSITION in chosen)):
            yield self._variant(chosen)

    def blends(self, new: Variant, known: Sequence[Variant]) -> Iterable[Variant]:
        chosen = dict(new.recipe)
        for other in known:
            if other.recipe and chosen.keys().isdisjoint(dict(other.recipe)):
                yield self._variant(chosen | dict(other.recipe))

    def _sequence(self, index: int, operand: Operand) -> list[int]:
        axes = [axis for axis in operand.axes if operand.size(axis) != 1]
        image = self.channels_last and index in (0, len(self.operands) - 1)
        return sorted(axes, key=lambda axis: image and axis in (GROUP, INPUT, OUTPUT))

    def _variant(self, chosen: Mapping[int, Order]) -> Variant:
        def layout(index: int, operand: Operand | None) -> Layout:
            if operand is None:
                return IDENTITY
            return operand.layout(
                part for axis in self._sequence(index, operand) for part in chosen.get(axis, (Part(axis),))
            )

        choice: _Choice = tuple(chosen.items())
        return Variant(tuple(starmap(layout, enumerate(self.operands))), form=self.form, recipe=choice)


def rule(site: Site) -> Rule:
    results = [site.result(index) for index in range(len(site.outputs))]
    return Rule(freedom(site), lambda variant, hints: Call({}, results))


def freedom(site: Site) -> Fixed:
    if site.op_type == "com.microsoft.FusedConv" and site.has(3):
        raise Unknown("it adds a residual")
    if "Conv" in site.op_type:
        return _convolution(site)
    if site.op_type.endswith("Normalization"):
        return _normalization(site)
    return _recurrent(site) if site.op_type in ("LSTM", "GRU", "RNN") else _pool(site)


def _fixed(site: Site, inputs: Mapping[int, Mapping[int, Size]], result: Mapping[int, Size] | None) -> Fixed:
    """Operands are given as their axes and extents in order. Absent inputs and scalars need no order."""
    held: list[Operand | None] = []
    for index, facts in enumerate((*site.inputs, *site.outputs)):
        extents = result if index == len(site.inputs) else inputs.get(index) if site.has(index) else None
        if facts is None or extents is None or (facts.shape is not None and product(facts.shape) == 1):
            held.append(None)
        elif facts.shape is not None and product(facts.shape) == product(extents.values()):
            held.append(Operand(tuple(extents), tuple(extents.values())))
        else:
            raise Unknown("the operands' sizes cannot be related")
    return Fixed(tuple(held))


def _image(shape: Shape, groups: Size, channels: int, positions: int = WHOLE) -> dict[int, Size]:
    each = quotient(shape[1], groups) if len(shape) > 1 else None
    if each is None:
        raise Unknown("the groups do not divide the channels")
    return {BATCH: shape[0], GROUP: groups, channels: each, positions: product(shape[2:])}


def _convolution(site: Site) -> Fixed:
    """A grouped convolution folds only orders that keep its groups, so the group is an axis of its own."""
    groups = site.attribute("group", 1)
    source, result = _image(site.shape(), groups, INPUT), _image(site.result(), groups, OUTPUT)
    weights, per_channel = {"QLinearConv": (3, (4, 5, 8)), "ConvInteger": (1, (3,))}.get(
        site.op_type, (1, (2,))
    )
    channels = [(OUTPUT, result[OUTPUT]), (INPUT, source[INPUT])]
    if site.op_type == "ConvTranspose":
        channels.reverse()
    kernel = {GROUP: groups, **dict(channels), WHOLE: product(site.shape(weights)[2:])}
    vectors = {index: {GROUP: groups, OUTPUT: result[OUTPUT]} for index in per_channel}
    return _fixed(site, {0: source, weights: kernel, **vectors}, result)


def _pool(site: Site) -> Fixed:
    if len(site.outputs) > 1:
        raise Unknown("it also gives indices")
    return _fixed(site, {0: _image(site.shape(), 1, INPUT)}, _image(site.result(), 1, INPUT))


def _normalization(site: Site) -> Fixed:
    """Statistics do not depend on the order of the positions."""
    data = _image(site.shape(), site.attribute("num_groups", 1), INPUT, POSITION)
    per_group = site.op_type == "GroupNormalization" and site.opset < 21
    weights = {axis: data[axis] for axis in ((GROUP,) if per_group else (GROUP, INPUT))}
    return _fixed(site, {0: data, **dict.fromkeys(range(1, 5), weights)}, data)


def _recurrent(site: Site) -> Fixed:
    data, weights = site.shape(0), site.shape(1)
    if len(data) != 3 or len(weights) != 3 or data[2] != weights[2]:
        raise Unknown("the weights do not fit the input")
    inputs = {index: {WHOLE: product(site.shape(index)[:2]), INPUT: data[2]} for index in (0, 1)}
    return _fixed(site, inputs, None)
