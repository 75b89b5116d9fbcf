"""Reshapes and Transposes of physical tensors. Both fold into weights and pass before a DequantizeLinear."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from unshuffle.algebra.layout import IDENTITY, Layout, cut, inverse, is_scattered, transposition
from unshuffle.algebra.size import Shape, product
from unshuffle.rewrite.builder import Builder, Tensor
from unshuffle.rewrite.sizes import SizeWriter
from unshuffle.weights import laid_out


class Mover:
    def __init__(self, builder: Builder, sizes: SizeWriter) -> None:
        self._builder, self._sizes = builder, sizes
        self.stored: dict[ir.Value, ir.TensorProtocol] = {}
        # For the result of a DequantizeLinear: its quantized side, and the axis of its scales if it has one.
        self.dequantized: dict[ir.Value, tuple[Tensor, int | None]] = {}

    def move(self, tensor: Tensor, layout: Layout, shape: Shape) -> Tensor:
        """The tensor's memory laid out anew. After a Transpose, `shape` is a wish that may need a Reshape."""
        if layout == IDENTITY and shape == tensor.shape:
            return tensor
        if (stored := self.stored.get(tensor.value)) is not None:
            folded = laid_out(stored, layout, shape)
            value = self._builder.constant(f"{tensor.value.name}/folded", folded)
            self.stored[value] = folded
            return Tensor(value, shape, tensor.dtype)
        if tensor.value in self.dequantized and (moved := self._before_dequantizing(tensor, layout, shape)):
            return moved
        return self._reshape(tensor, shape) if layout == IDENTITY else self._transpose(tensor, layout, shape)

    def _before_dequantizing(self, tensor: Tensor, layout: Layout, shape: Shape) -> Tensor | None:
        (quantized, axis), node = self.dequantized[tensor.value], tensor.value.producer()
        assert node is not None
        if axis is not None:
            place = product(tensor.shape[:axis]), tensor.shape[axis]
            axis = next((at for at in range(len(shape)) if (product(shape[:at]), shape[at]) == place), None)
            if axis is None or layout != IDENTITY:
                return None
        quantized = self.move(quantized, layout, shape)
        attributes = {**node.attributes, "axis": axis}
        result = self._emit(
            "DequantizeLinear", tensor, [quantized.value, *node.inputs[1:]], quantized.shape, attributes
        )
        self.dequantized[result.value] = quantized, axis
        return result

    def _transpose(self, tensor: Tensor, layout: Layout, wish: Shape) -> Tensor:
        """Of least rank, unless the shape at hand or the one wished for saves a Reshape."""
        shape, perm = transposition(layout)
        if (forwards := _permutation(layout, tensor.shape, wish)) is not None:
            shape, perm = tensor.shape, forwards
        elif (backwards := _permutation(inverse(layout), wish, tensor.shape)) is not None:
            shape = tuple(wish[axis] for axis in backwards)
            perm = tuple(backwards.index(axis) for axis in range(len(wish)))
        source = self.move(tensor, IDENTITY, shape)
        return self._emit(
            "Transpose", tensor, [source.value], tuple(shape[axis] for axis in perm), {"perm": perm}
        )

    def _reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        builder, source = self._builder, tensor.shape
        symbolic = [at for at, extent in enumerate(shape) if not isinstance(extent, int)]
        copied = [at for at in symbolic if source[at : at + 1] == shape[at : at + 1]]

        def target(entry: Callable[[int], Any]) -> Shape:
            return tuple(entry(at) if at in symbolic else extent for at, extent in enumerate(shape))

        # A -1 is safe only beside static extents: beside a 0 it could be anything.
        if len(symbolic) <= 1 or copied == symbolic:
            sizes = self._sizes.vector(target(lambda at: 0 if at in copied else -1))
            return self._emit("Reshape", tensor, [tensor.value, sizes], shape)
        for op_type, short, long in (("Unsqueeze", source, shape), ("Squeeze", shape, source)):
            if axes := _added_units(short, long):
                if builder.opset < 13:
                    return self._emit(op_type, tensor, [tensor.value], shape, {"axes": axes})
                return self._emit(op_type, tensor, [tensor.value, builder.literal(axes)], shape)
        if builder.opset >= 14:
            return self._emit(
                "Reshape", tensor, [tensor.value, self._sizes.vector(shape, tensor)], shape, {"allowzero": 1}
            )
        # Here a computed 0 would copy an extent, so it is passed as -1.
        sizes = self._sizes.vector(target(lambda at: 0 if at in copied else shape[at]), tensor)
        instead = builder.literal([0 if at in copied else -1 for at in range(len(shape))])
        sizes = builder.apply(
            "Where", [builder.apply("Equal", [sizes, builder.literal([0])]), instead, sizes]
        )
        return self._emit("Reshape", tensor, [tensor.value, sizes], shape)

    def _emit(
        self,
        op_type: str,
        like: Tensor,
        inputs: list[Any],
        shape: Shape,
        attributes: dict[str, Any] | None = None,
    ) -> Tensor:
        value = self._builder.value(f"{like.value.name}/{op_type.lower()}", shape, like.dtype)
        self._builder.node(op_type, inputs, [value], attributes)
        return Tensor(value, shape, like.dtype)


def _permutation(layout: Layout, shape: Shape, wish: Shape) -> tuple[int, ...] | None:
    """The layout as a quick permutation of these axes, if it is one. Unit axes go where `wish` has them."""
    cuts = cut(layout, shape)
    if cuts is None or any(extent != shape[axis] for axis, _, extent in cuts):
        return None
    places = wish if len(wish) == len(shape) and wish.count(1) == shape.count(1) else shape
    moving, units = (each.axis for each in cuts), (axis for axis, extent in enumerate(shape) if extent == 1)
    perm = tuple(next(units if extent == 1 else moving) for extent in places)
    return None if is_scattered(perm) else perm


def _added_units(short: Shape, long: Shape) -> list[int] | None:
    """The axes of `long` that `short` lacks, if that is all the difference."""
    added: list[int] = []
    for at, extent in enumerate(long):
        if short[at - len(added) :][:1] != (extent,):
            if extent != 1:
                return None
            added.append(at)
    return added if len(added) == len(long) - len(short) else None
