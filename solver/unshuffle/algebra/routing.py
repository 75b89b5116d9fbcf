"""Shuffles as the Transposes that a device accepts, and which of those are slow."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

from unshuffle.algebra.layout import IDENTITY, Layout, compose, from_pieces, shuffle, transposition, unpadded
from unshuffle.algebra.size import Shape, nominal

Transposition = tuple[Shape, tuple[int, ...]]


@lru_cache(maxsize=1 << 16)
def route(source: Layout, target: Layout, max_rank: int | None = None) -> tuple[Layout, ...]:
    """The layouts on the way to `target`, each one Transpose from the last. `max_rank` is at least 4."""
    between, plain = shuffle(source, target), unpadded(source, target)
    if between is None or plain is None:
        return route(source, IDENTITY, max_rank) + route(IDENTITY, target, max_rank)
    if max_rank is None or len(between.pieces) <= max_rank:
        return () if source == target else (target,)
    # Bring the longest prefix of the wanted order to the front that one Transpose can.
    perm = transposition(between)[1]
    for count in range(len(perm) - 1, 0, -1):
        rest = sorted(range(count, len(perm)), key=perm.__getitem__)
        step = from_pieces(between.pieces[at] for at in (*range(count), *rest))
        if len(step.pieces) <= max_rank and (reached := compose(plain[0], step)) is not None:
            reached = Layout(reached.pieces, source.padding or target.padding)
            return (reached, *route(reached, target, max_rank))
    return (target,)


def is_scattered(perm: Sequence[int]) -> bool:
    """Whether a Transpose neither copies rows nor moves a single axis, so that it goes element by element."""
    if not perm or perm[-1] == len(perm) - 1:
        return False
    others = ([axis for axis in perm if axis != moved] for moved in (perm[-1], len(perm) - 1))
    return all(axes != sorted(axes) for axes in others)


def plane(shape: Shape, perm: Sequence[int]) -> int:
    """The elements in the last two axes of a Transpose's input or of its output, whichever are more."""
    return max(math.prod(nominal(shape[axis]) for axis in axes[-2:]) for axes in (range(len(shape)), perm))


def is_within(shape: Shape, perm: Sequence[int], max_rank: int | None, max_plane: int | None) -> bool:
    return len(shape) <= (max_rank or math.inf) and (max_plane is None or plane(shape, perm) <= max_plane)


@lru_cache(maxsize=1 << 12)
def refolded(original: Transposition, max_rank: int | None, max_plane: int | None) -> Transposition | None:
    """The same Transpose within the limits, if cutting up to two of its axes in two gets it there."""
    found = [original]
    for _ in range(3):
        if fitting := [each for each in found if is_within(*each, max_rank, max_plane)]:
            return min(fitting, key=lambda each: plane(*each))
        found = [
            cut
            for each in found
            if len(each[0]) < min(max_rank or 99, len(original[0]) + 2)
            for cut in _cuts(*each)
        ]
    return None


def _cuts(shape: Shape, perm: tuple[int, ...]) -> Iterator[Transposition]:
    for axis in sorted({*range(len(shape))[-2:], *perm[-2:]}):
        extent = shape[axis]
        for low in range(2, math.isqrt(extent) + 1) if isinstance(extent, int) else ():
            if nominal(extent) % low == 0:
                moved = tuple(a for at in perm for a in ((at, at + 1) if at == axis else (at + (at > axis),)))
                for pair in ((low, nominal(extent) // low), (nominal(extent) // low, low)):
                    yield (*shape[:axis], *pair, *shape[axis + 1 :]), moved
