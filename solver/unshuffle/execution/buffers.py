"""Flat buffers, written, shuffled and read as a plan says."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from unshuffle.errors import MismatchError, UnverifiableError
from unshuffle.plan import Layout, Operand, Shuffle, Size, Value
from unshuffle.verification.runtime import Array

# The value of each symbol in one run.
Sizes: TypeAlias = dict[str, int]
Pieces: TypeAlias = list[tuple[int, int]]


def bind(sizes: Sizes, equations: Iterable[tuple[Size, int]]) -> None:
    """Learns each symbol that is the only unknown in a size whose actual value is given."""
    for size, actual in equations:
        if not isinstance(size, int):
            unknown = [part for part in size if isinstance(part, str) and part not in sizes]
            if len(unknown) == 1 and (rest := evaluate(size, sizes | {unknown[0]: 1})):
                sizes[unknown[0]] = actual // rest


def evaluate(size: Size, sizes: Sizes) -> int:
    if isinstance(size, int):
        return size
    try:
        return math.prod(part if isinstance(part, int) else sizes[part] for part in size)
    except KeyError as error:
        raise UnverifiableError(f"nothing in the model gives the plan's size {error}") from None


def pieces(layout: Layout, count: int, sizes: Sizes, name: str) -> Pieces:
    """The layout at these sizes, with no unit piece and no two that could be one."""
    if layout.padding:
        raise UnverifiableError(f"{name!r} is padded, and only plans without padding can be run")
    found: Pieces = []
    for step, extent in [(evaluate(a, sizes), evaluate(b, sizes)) for a, b in layout.pieces] or [(1, count)]:
        if extent != 1:
            found.append((step, extent * (found.pop()[1] if found and found[-1][0] == step * extent else 1)))
    steps = [1, *(step * extent for step, extent in sorted(found))]
    if steps != [*(step for step, _ in sorted(found)), count] or min(steps) < 1:
        raise MismatchError(f"the pieces {found} do not hold each of the {count} elements of {name!r} once")
    return found


def write(array: Array, layout: Layout, sizes: Sizes, name: str) -> Array:
    flat, loops = array.ravel(), pieces(layout, array.size, sizes, name)
    return flat if len(loops) < 2 else flat[_indices(loops)]


def read(buffer: Array, layout: Layout, sizes: Sizes, name: str) -> Array:
    """The value, flat and row-major."""
    if len(loops := pieces(layout, buffer.size, sizes, name)) < 2:
        return buffer
    flat = np.empty_like(buffer)
    flat[_indices(loops)] = buffer
    return flat


def _indices(loops: Pieces) -> Array:
    """The flat index that each position in memory holds."""
    indices = np.zeros((), np.intp)
    for step, extent in loops:
        indices = np.add.outer(indices, np.arange(extent) * step)
    return indices.ravel()


def replay(
    root: Value,
    is_stored: bool,
    shuffles: Sequence[Shuffle],
    operands: Sequence[Operand],
    truth: Mapping[str, Array],
    sizes: Sizes,
) -> None:
    """Makes a root's copies, and requires that each operand reads from them what `truth` has for it."""
    name, array = root.name, truth[root.name]
    copies = {repr(root.layout): write(array, root.layout, sizes, name)}

    def copy(layout: Layout, reader: str) -> Array:
        if repr(layout) not in copies and not is_stored:
            raise MismatchError(f"{reader} reads a copy of {name!r} that nothing made: {layout.pieces}")
        return copies[repr(layout)] if repr(layout) in copies else write(array, layout, sizes, name)

    for shuffle in shuffles:
        assert shuffle.layout is not None
        shape, source = [evaluate(size, sizes) for size in shuffle.shape], copy(shuffle.source, "a shuffle")
        what = f"the shuffle of {name!r} with shape {shape} and perm {shuffle.perm}"
        if math.prod(shape) != source.size or sorted(shuffle.perm) != list(range(len(shape))):
            raise MismatchError(f"{what} does not fit its {source.size} elements")
        copies[repr(shuffle.layout)] = moved = source.reshape(shape).transpose(shuffle.perm).ravel()
        if not _same(moved, write(array, shuffle.layout, sizes, name)):
            raise MismatchError(f"{what} does not give the layout {shuffle.layout.pieces}")
    for operand in operands:
        buffer, expected = copy(operand.copy, repr(operand.name)), truth[operand.name].ravel()
        if not _same(read(buffer, operand.layout, sizes, operand.name), expected):
            raise MismatchError(f"{operand.name!r} has other values when read from a buffer of {name!r}")
        if not _same(write(array, operand.view, sizes, name), expected):
            raise MismatchError(f"{operand.name!r} is not the view {operand.view.pieces} of {name!r}")


def _same(left: Array, right: Array) -> bool:
    if left.dtype != right.dtype:
        return False
    return left.tolist() == right.tolist() if left.dtype == object else left.tobytes() == right.tobytes()
