"""What shuffles and variants cost. The unit is one byte moved by a shuffle."""

from collections.abc import Mapping
from dataclasses import dataclass

from unshuffle.rules.rule import Overhead, Overheads


@dataclass(frozen=True)
class Target:
    name: str
    # What a shuffle costs however small it is.
    launch: int
    # The share of a shuffle's bytes that is added where it would part an operator from its epilogue.
    split_fusion: float
    # The cost of one byte of a weight that has to be stored a second time.
    copied_weight: float
    rates: Mapping[Overhead, float]

    def price(self, overheads: Overheads) -> float:
        return sum(self.rates[overhead] * amount for overhead, amount in overheads)


ONNX = Target(
    name="onnx",
    launch=100_000,
    split_fusion=0.5,
    copied_weight=0.25,
    rates={
        Overhead.RUN: 60,
        Overhead.SCATTERED_REDUCTION: 4,
        Overhead.LOST_FUSION: 1,
        Overhead.PRODUCT: 500,
        Overhead.PACKING: 0.3,
        Overhead.TRANSPOSED_OPERAND: 0.4,
        Overhead.LEFT_OPERAND: 0.05,
        Overhead.IDLE_LANE: 0.15,
    },
)
