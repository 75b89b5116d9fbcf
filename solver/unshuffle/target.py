"""What shuffles and variants cost. The unit is one byte moved by a shuffle."""

from collections.abc import Mapping
from dataclasses import dataclass

from unshuffle.rules.rule import Overhead, Overheads


@dataclass(frozen=True)
class Target:
    name: str
    # What a shuffle costs however small it is.
    launch: int
    # Added for each byte of a shuffle that has to go element by element.
    scattered_shuffle: float
    # Added for each byte of a shuffle that parts an operator from its bias or activation.
    split_fusion: float
    # For each byte of a weight that has to be stored a second time.
    copied_weight: float
    rates: Mapping[Overhead, float]

    def price(self, overheads: Overheads) -> float:
        return sum(self.rates[overhead] * amount for overhead, amount in overheads)


# The rates are rounded from single operators in ONNX Runtime on one CPU core, where the unit is 0.03 ns.
# The launch cost is not a CPU's: it stands for the 30 µs that an accelerator loses on any shuffle.
ONNX = Target(
    name="onnx",
    launch=1_000_000,
    scattered_shuffle=18,
    split_fusion=0.5,
    copied_weight=0.25,
    rates={
        Overhead.RUN: 200,
        Overhead.STRIDED_REDUCTION: 12,
        Overhead.LOST_FUSION: 1,
        Overhead.PRODUCT: 1500,
        Overhead.PACKING: 0.6,
        Overhead.PACKING_PER_ROW: 30,
        Overhead.LEFT_OPERAND: 0.05,
        Overhead.TRANSPOSED_LEFT_OPERAND: 5,
        Overhead.IDLE_LANE: 0.2,
    },
)
