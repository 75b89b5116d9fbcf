"""What `unshuffle explain` finds, and how it reads."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby
from typing import ClassVar, NamedTuple

from unshuffle.wording import amount, counted

_SHAPES, _STEPS = 3, 8


class End(NamedTuple):
    """An operator, input or output that demands a layout."""

    op_type: str
    label: str
    why: str


class Remedy(NamedTuple):
    change: str
    # The shuffles that the whole model would keep.
    left: int


@dataclass(frozen=True)
class Conflict:
    """Shuffles with the same cause, as repeated layers have. The ends are those of the first."""

    HERE: ClassVar = "[shuffle]"

    giver: End
    taker: End
    # The types of the operators between the ends, with HERE where the shuffle is.
    path: tuple[str, ...]
    shapes: tuple[tuple[str, ...], ...]
    perm: tuple[int, ...]
    count: int
    bytes: int
    cost: int
    remedies: tuple[str, ...] = ()

    def joined(self, other: Conflict) -> Conflict:
        shapes = tuple(dict.fromkeys(self.shapes + other.shapes))
        totals = {name: getattr(self, name) + getattr(other, name) for name in ("count", "bytes", "cost")}
        return replace(self, shapes=shapes, **totals)

    def lines(self) -> list[tuple[str, str]]:
        shapes = "; ".join(" × ".join(shape) or "unknown" for shape in self.shapes[:_SHAPES])
        shapes += "; …" * (len(self.shapes) > _SHAPES) + f" by {list(self.perm)}" * bool(self.perm)
        rows = [("moves", shapes if self.perm or not self.path else "nothing, but adds or drops padding")]
        if not self.path:
            return [*rows, ("at", f"{self.giver.label} is left alone: {self.giver.why}")]
        steps = [
            name + f" ×{count}" * (count > 1) for name, run in groupby(self.path) if (count := len(list(run)))
        ]
        here = steps.index(self.HERE)
        near = [step if abs(at - here) <= _STEPS // 2 else "…" for at, step in enumerate(steps)]
        path = " → ".join([self.giver.op_type, *(step for step, _ in groupby(near)), self.taker.op_type])
        ends = [(side, f"{end.label}: {end.why}") for side, end in (("from", self.giver), ("to", self.taker))]
        return [*rows, *ends, ("path", path)]


@dataclass(frozen=True)
class Explanation:
    target: str
    # The dearest first.
    conflicts: list[Conflict]
    remedies: list[Remedy]

    def __str__(self) -> str:
        count, cost = sum(each.count for each in self.conflicts), sum(each.cost for each in self.conflicts)
        if not count:
            return f"No shuffle stays for target {self.target}."
        moved = amount(sum(each.bytes for each in self.conflicts))
        causes = counted(len(self.conflicts), "cause")
        lines = [f"Target {self.target} keeps {counted(count, 'shuffle')} ({moved}), with {causes}."]
        for number, each in enumerate(self.conflicts, 1):
            title = f"between {each.giver.op_type} and {each.taker.op_type}" if each.path else "left alone"
            share = f"{amount(each.bytes)}, {each.cost / max(cost, 1):.0%} of the cost"
            lines += ["", f"{number}. {counted(each.count, 'shuffle')} {title} ({share})"]
            fixes = [("fix" if at == 0 else " or", change) for at, change in enumerate(each.remedies)]
            lines += [
                f"   {label:<6}{text}" for label, text in each.lines() + (fixes or [("fix", "none found")])
            ]
        if self.remedies:
            lines += ["", "Solved again, one change at a time:"]
            lines += [f"   {count} → {remedy.left:<4} {remedy.change}" for remedy in self.remedies]
        return "\n".join(lines)
