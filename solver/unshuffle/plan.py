"""A plan is plain data: what was decided, what it costs, and why. Every report is made from it."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from unshuffle.errors import InputError

FORMAT = 1


@dataclass(frozen=True)
class Totals:
    shuffles: int
    # At the plan's nominal sizes.
    bytes: int
    # A shuffle that only moves a batch of 1 reorders nothing, and is not among these.
    shuffles_at_nominal: int


@dataclass(frozen=True)
class Search:
    """Optimal means for this target's costs over the candidate layouts, which `capped` says were limited."""

    status: Literal["optimal", "feasible"]
    value: int
    bound: int
    capped: bool
    variants: int
    deterministic_time: float


@dataclass(frozen=True)
class Shuffle:
    """A copy of `value` from one layout to another: one Transpose of this shape, of least rank."""

    value: str
    source: str
    layout: str
    shape: list[int | str]
    perm: list[int]
    bytes: int
    cost: int
    reason: str


@dataclass(frozen=True)
class Rewritten:
    """An operator whose layouts changed, with one for each input and output."""

    node: str
    op_type: str
    written_as: str
    inputs: list[str]
    outputs: dict[str, str]
    cost: int


@dataclass(frozen=True)
class Pinned:
    """An operator that a layout reached but could not pass."""

    node: str
    op_type: str
    reason: str


@dataclass(frozen=True)
class Plan:
    target: str
    objective: str
    sizes: dict[str, int]
    before: Totals
    after: Totals
    solver: Search
    shuffles: list[Shuffle]
    rewritten: list[Rewritten]
    # The products that were split into one for each part of their columns.
    split: list[str]
    pinned: list[Pinned]

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1) + "\n"

    @staticmethod
    def load(path: str | Path) -> Plan:
        try:
            data: dict[str, Any] = json.loads(Path(path).read_bytes())
            if (version := data.pop("format")) != FORMAT:
                raise InputError(
                    f"{path} is a plan of format {version}, and this version reads format {FORMAT}"
                )
            for key, record in (("before", Totals), ("after", Totals)):
                data[key] = record(**{name: int(amount) for name, amount in data[key].items()})
            for key, kind in (("shuffles", Shuffle), ("rewritten", Rewritten), ("pinned", Pinned)):
                data[key] = [kind(**each) for each in data[key]]
            return Plan(**{**data, "solver": Search(**data["solver"])})
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not a plan as --report writes it: {error}") from error

    def added_since(self, baseline: Plan) -> list[Shuffle]:
        """The shuffles that the baseline lacks, or has smaller."""
        known = Counter((each.value, each.bytes) for each in baseline.shuffles)
        added = []
        for each in self.shuffles:
            known[each.value, each.bytes] -= 1
            if known[each.value, each.bytes] < 0:
                added.append(each)
        return added
