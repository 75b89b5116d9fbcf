"""The one layout type: a map from positions in memory to a value's flat row-major index.

Layouts compose and invert like permutations. Composition is partial: 6×4 transposed and 4×6 transposed
have no common cut, and their product is no single Transpose.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from unshuffle.algebra.size import Shape, Size, nominal, quotient, strides


class Piece(NamedTuple):
    """One loop over memory: `extent` positions, each `step` further along the flat index."""

    step: Size
    extent: Size


class Layout(NamedTuple):
    """Pieces, outermost in memory first, with no unit piece and no two that could be one.

    A lone piece is dropped too, so that values of every size, known or not, share one identity.
    """

    pieces: tuple[Piece, ...] = ()

    def __str__(self) -> str:
        return "".join(f"({step},{extent})" for step, extent in self.pieces) or "identity"


IDENTITY = Layout()


class Cut(NamedTuple):
    """A piece that lies within one axis. Its step counts along that axis."""

    axis: int
    step: Size
    extent: Size


def from_pieces(pieces: Iterable[tuple[Size, Size]]) -> Layout:
    merged: list[Piece] = []
    for step, extent in pieces:
        if extent == 1:
            continue
        if merged and merged[-1].step == step * extent:
            extent = extent * merged.pop().extent
        merged.append(Piece(step, extent))
    return Layout(tuple(merged)) if len(merged) > 1 else IDENTITY


def transposed(shape: Shape, perm: Sequence[int]) -> Layout:
    """The layout of `x` whose memory is `x.reshape(shape).transpose(perm)`."""
    steps = strides(shape)
    return from_pieces((steps[axis], shape[axis]) for axis in perm)


def transposition(layout: Layout) -> tuple[Shape, tuple[int, ...]]:
    """The shape and permutation of least rank that `transposed` turns into this layout."""
    outermost_first = _by_step(layout)[::-1]
    shape = tuple(layout.pieces[index].extent for index in outermost_first)
    return shape, tuple(outermost_first.index(index) for index in range(len(shape)))


@lru_cache(maxsize=1 << 16)
def inverse(layout: Layout) -> Layout:
    return transposed(tuple(piece.extent for piece in layout.pieces), _by_step(layout)[::-1])


@lru_cache(maxsize=1 << 16)
def compose(outer: Layout, inner: Layout) -> Layout | None:
    """Lay a value out as `outer`, then lay that memory out as `inner`."""
    if IDENTITY in (outer, inner):
        return outer if inner == IDENTITY else inner
    cuts = cut(inner, tuple(piece.extent for piece in outer.pieces))
    if cuts is None:
        return None
    return from_pieces((outer.pieces[axis].step * step, extent) for axis, step, extent in cuts)


def shuffle(source: Layout, target: Layout) -> Layout | None:
    """The one Transpose that copies memory from `source` to `target`, if there is one."""
    return compose(inverse(source), target)


def is_scattered(perm: Sequence[int]) -> bool:
    """Whether a Transpose neither copies rows nor moves a single axis, so that it goes element by element."""
    if not perm or perm[-1] == len(perm) - 1:
        return False
    others = ([axis for axis in perm if axis != moved] for moved in (perm[-1], len(perm) - 1))
    return all(axes != sorted(axes) for axes in others)


@lru_cache(maxsize=1 << 16)
def cut(layout: Layout, shape: Shape) -> tuple[Cut, ...] | None:
    """The layout's pieces in memory order, cut at the boundaries of the axes of `shape`."""
    if layout == IDENTITY:
        return tuple(Cut(axis, 1, extent) for axis, extent in enumerate(shape) if extent != 1)
    cuts: list[list[Cut]] = [[] for _ in layout.pieces]
    axis = len(shape)
    step: Size = 1
    room: Size = 1
    for index in _by_step(layout):
        left = layout.pieces[index].extent
        while left != 1:
            while room == 1:
                axis -= 1
                step, room = 1, shape[axis]
            if (rest := quotient(room, left)) is not None:
                taken, room, left = left, rest, 1
            elif (rest := quotient(left, room)) is not None:
                taken, room, left = room, 1, rest
            else:
                return None
            cuts[index].insert(0, Cut(axis, step, taken))
            step = step * taken
    return tuple(part for parts in cuts for part in parts)


@lru_cache(maxsize=1 << 16)
def at_nominal(layout: Layout) -> Layout:
    """The layout at nominal sizes, where a batch of 1 makes some layouts coincide."""
    return from_pieces((nominal(step), nominal(extent)) for step, extent in layout.pieces)


def _by_step(layout: Layout) -> list[int]:
    """Indices of the pieces, finest first. Each step is the last times its extent, so none is compared."""
    index_at = {piece.step: index for index, piece in enumerate(layout.pieces)}
    order: list[int] = []
    step: Size = 1
    for _ in layout.pieces:
        order.append(index_at[step])
        step = step * layout.pieces[order[-1]].extent
    return order
