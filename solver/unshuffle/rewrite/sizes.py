"""Symbolic sizes, computed at run time from the shapes and shape tensors that are in scope."""

from collections.abc import Iterable
from functools import reduce
from itertools import groupby
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from unshuffle.algebra.size import Product, Shape, Size, Symbol, nominal
from unshuffle.rewrite.builder import Builder, Tensor
from unshuffle.shapes.site import Facts


class _Source(NamedTuple):
    """Entry `position` of the value's shape, or of the value itself, is `factor` times a symbol."""

    value: ir.Value
    facts: Facts
    in_contents: bool
    position: int
    factor: int


class SizeWriter:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._sources: dict[Symbol, _Source] = {}
        self._shapes: dict[ir.Value, ir.Value] = {}
        self._scalars: dict[Size, ir.Value] = {}
        self._lists: dict[tuple[Shape, ir.DataType], ir.Value] = {}

    def offer(self, value: ir.Value, facts: Facts) -> None:
        """The first place where a symbol stands alone is in scope wherever the symbol is."""
        contents = () if facts.contents is None or facts.stored else facts.contents.ravel().tolist()
        entries: Iterable[Size]
        for in_contents, entries in ((False, facts.shape or ()), (True, contents)):
            for position, size in enumerate(entries):
                if (
                    isinstance(size, Product)
                    and len(size.symbols) == 1
                    and size.symbols[0] not in self._sources
                ):
                    self._sources[size.symbols[0]] = _Source(value, facts, in_contents, position, size.factor)

    def vector(
        self, sizes: Shape, near: Tensor | None = None, dtype: ir.DataType = ir.DataType.INT64
    ) -> ir.Value:
        """Sizes are read from `near` where it has them, as a new reader elsewhere might prevent a fusion."""
        builder = self._builder
        if all(isinstance(size, int) for size in sizes):
            return builder.literal(np.array(sizes, dtype.numpy()))
        if (sizes, dtype) not in self._lists:
            parts: list[ir.Value] = []
            for static, group in groupby(sizes, lambda size: isinstance(size, int)):
                run = list(group)
                parts += (
                    [builder.literal(list(map(nominal, run)))]
                    if static
                    else [self._scalar(size, near) for size in run]
                )
            joined = builder.apply("Concat", parts, axis=0) if len(parts) > 1 else parts[0]
            self._lists[sizes, dtype] = (
                joined if dtype == ir.DataType.INT64 else builder.apply("Cast", [joined], to=int(dtype))
            )
        return self._lists[sizes, dtype]

    def _scalar(self, size: Size, near: Tensor | None) -> ir.Value:
        """A list of one."""
        builder = self._builder
        if isinstance(size, int):
            return builder.literal([size])
        if size not in self._scalars:
            if near and size in near.shape:
                result = self._entry(self._shape(near.value), near.shape.index(size))
            elif size.factor == 1 and len(size.symbols) == 1:
                result = self._symbol(self._sources[size.symbols[0]])
            else:
                terms = [Product(1, (symbol,)) for symbol in size.symbols], [size.factor] * (size.factor != 1)
                values = [self._scalar(term, near) for each in terms for term in each]
                result = reduce(lambda left, right: builder.apply("Mul", [left, right]), values)
            self._scalars[size] = result
        return self._scalars[size]

    def _symbol(self, source: _Source) -> ir.Value:
        builder, entries = self._builder, source.value
        if not source.in_contents:
            entries = self._shape(entries)
        else:
            if len(source.facts.shape or ()) != 1:
                entries = builder.apply("Reshape", [entries, builder.literal([-1])])
            if source.facts.dtype != ir.DataType.INT64:
                entries = builder.apply("Cast", [entries], to=int(ir.DataType.INT64))
        entry = self._entry(entries, source.position)
        return (
            entry if source.factor == 1 else builder.apply("Div", [entry, builder.literal([source.factor])])
        )

    def _shape(self, value: ir.Value) -> ir.Value:
        if value not in self._shapes:
            self._shapes[value] = self._builder.apply("Shape", [value])
        return self._shapes[value]

    def _entry(self, entries: ir.Value, position: int) -> ir.Value:
        return self._builder.apply("Gather", [entries, self._builder.literal([position])])
