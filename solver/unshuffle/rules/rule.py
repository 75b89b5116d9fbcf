"""What a rule gives: the variants of one node, and how each is written. Rules never touch the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from unshuffle.algebra.layout import Layout
from unshuffle.algebra.size import Shape


class Overhead(StrEnum):
    """Work that depends on the variant. Rules count it and targets price it."""

    RUN = "run"  # contiguous runs that a loop is broken into
    STRIDED_REDUCTION = "strided_reduction"  # elements reduced along other than the innermost axes
    LOST_FUSION = "lost_fusion"  # bytes through a pattern that runtimes no longer fuse
    PRODUCT = "product"  # matrix products in a batch
    PACKING = "packing"  # bytes of right operands packed at run time
    PACKING_PER_ROW = "packing_per_row"  # those of weights, over the rows that share the effort
    LEFT_OPERAND = "left_operand"  # bytes of left operands, once for each product
    TRANSPOSED_LEFT_OPERAND = "transposed_left_operand"  # those read through a transposition flag
    IDLE_LANE = "idle_lane"  # multiplications wasted on columns that do not fill a vector


Overheads: TypeAlias = tuple[tuple[Overhead, int], ...]


class Variant(NamedTuple):
    """One way to run a node: a layout for each input and then each output."""

    layouts: tuple[Layout, ...]
    overheads: Overheads = ()
    # The operator to write, where that may be another than the node's.
    form: str = ""
    # Whatever else the rule needs to write it.
    recipe: Any = None


@dataclass(frozen=True)
class Freedom:
    """The layouts that a node accepts. Equal freedoms have equal variants, so layers share the work."""

    def variants(self, operand: int, layout: Layout) -> Iterable[Variant]:
        """The variants in which this operand has this layout."""
        raise NotImplementedError

    def blends(self, new: Variant, known: Sequence[Variant]) -> Iterable[Variant]:
        """Variants that join independent choices, which no single operand's layout would suggest."""
        return ()

    def overheads(self) -> Overheads:
        """Those of the node as it came."""
        return ()


class Read(NamedTuple):
    """An input of the node, in the variant's layout and in this shape; by default in its own."""

    operand: int
    shape: Shape | None = None


class Sizes(NamedTuple):
    """A list of sizes, computed at run time if it has symbols."""

    sizes: Shape
    dtype: ir.DataType = ir.DataType.INT64


Argument: TypeAlias = "Read | Sizes | Call | NDArray[np.generic] | None"


@dataclass(frozen=True)
class Call:
    """A node to write. If it keeps its type, it keeps the inputs and attributes that are not given here."""

    inputs: Mapping[int, Argument]
    outputs: Sequence[Shape]
    # None removes an attribute.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    op_type: str = ""


# The shapes in which each input is at hand. A rule that uses one of them saves a Reshape.
AtHand: TypeAlias = Sequence[Sequence[Shape]]


class Rule(NamedTuple):
    freedom: Freedom
    write: Callable[[Variant, AtHand], Call]
    # Written anew whenever an input was, even if no layout changed.
    follows: bool = False
