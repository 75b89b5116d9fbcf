"""Where a root may be shuffled, and at what cost."""

from functools import lru_cache
from typing import NamedTuple

from unshuffle.algebra.layout import IDENTITY, Layout, is_scattered, shuffle, transposition
from unshuffle.algebra.size import product
from unshuffle.problem.graph import Operator, Root
from unshuffle.rules.pointwise import POINTWISE
from unshuffle.shapes.site import Facts, Site
from unshuffle.target import Target


class Price(NamedTuple):
    shuffles: int
    bytes: int
    cost: int


def moved(root: Root) -> Facts:
    """What a shuffle of this root moves: the quantized side, where that takes no new axis."""
    site = _producer(root)
    return site.input(0) if site and dequantizes_whole(site) else root.facts


def dequantizes_whole(site: Site) -> bool:
    scale = site.input(1).shape if site.op_type == "DequantizeLinear" and site.has(1) else None
    return (
        scale is not None
        and product(scale) == 1
        and not site.attribute("block_size")
        and site.input(0).bits >= 8
    )


def price(root: Root, target: Target) -> Price:
    size = moved(root).bytes
    if root.facts.constant:
        # A runtime does it once, but the file is tidier without it.
        return Price(0, 0, target.launch // 16)
    inside = _producer(root) is not None and any(_is_epilogue(*reader) for reader in root.readers)
    return Price(1, size, target.launch + size + (round(size * target.split_fusion) if inside else 0))


@lru_cache(maxsize=1 << 16)
def is_quick(source: Layout, layout: Layout) -> bool:
    between = shuffle(source, layout)
    return between is not None and not is_scattered(transposition(between)[1])


def permitted(root: Root) -> set[Layout] | None:
    """Inside a quantized unit, only the shuffles that were there already. None allows any."""
    site = _producer(root)
    if site is None or dequantizes_whole(site):
        return None
    if site.op_type == "DequantizeLinear" or _is_quantized_next(root):
        return {reader.options[0].layouts[index] for reader, index in root.readers} - {IDENTITY}
    return None


def _producer(root: Root) -> Site | None:
    return root.producers[0][0].site if root.producers else None


def _is_quantized_next(root: Root) -> bool:
    def quantizes(operator: Operator) -> bool:
        op_type, result = operator.site and operator.site.op_type, operator.operands[-1]
        if op_type in ("Relu", "Clip") and result:
            return all(
                reader.site and reader.site.op_type == "QuantizeLinear" for reader, _ in result.root.readers
            )
        return op_type == "QuantizeLinear"

    return all(quantizes(reader) for reader, _ in root.readers)


def _is_epilogue(operator: Operator, index: int) -> bool:
    """A bias or an activation, which runtimes fuse into what precedes it."""
    site = operator.site
    if site is None or operator.options[0].layouts[index] != IDENTITY:
        return False
    varying = sum(facts is not None and not facts.constant for facts in site.inputs)
    return (
        varying == 1
        and site.op_type != "Identity"
        and (site.op_type in POINTWISE or site.op_type == "BatchNormalization")
    )
