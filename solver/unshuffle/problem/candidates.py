"""Candidate layouts spread breadth-first, forwards and backwards, from those that the graph already has."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from unshuffle.algebra.layout import IDENTITY, Layout, compose, inverse
from unshuffle.problem.graph import Operator, Option, Problem, Root
from unshuffle.rules.rule import Freedom, Variant
from unshuffle.rules.table import rule_of
from unshuffle.shapes.site import Unknown
from unshuffle.target import Target

MAX_LAYOUTS = 24
MAX_OPTIONS = 96


@dataclass
class _Priced:
    """A freedom's variants, each with what it costs above the node as it came."""

    freedom: Freedom
    target: Target
    found: dict[tuple[int, Layout], list[tuple[Variant, int]]] = field(default_factory=dict)

    def variants(self, operand: int, layout: Layout) -> list[tuple[Variant, int]]:
        if (operand, layout) not in self.found:
            self.found[operand, layout] = self.priced(self.freedom.variants(operand, layout))
        return self.found[operand, layout]

    def priced(self, variants: Iterable[Variant]) -> list[tuple[Variant, int]]:
        # A faster variant earns nothing: the aim is fewer shuffles. And of equals, the original stays.
        costs = ((each, self.target.price(each.overheads) - self.original) for each in variants)
        return sorted(((each, 1 + max(0, round(cost))) for each, cost in costs), key=lambda pair: pair[1])

    @cached_property
    def original(self) -> float:
        return self.target.price(self.freedom.overheads())


@dataclass
class _Search:
    problem: Problem
    target: Target
    layouts: dict[Root, set[Layout]] = field(default_factory=dict)
    queue: deque[tuple[Root, Layout]] = field(default_factory=deque)
    shared: dict[Freedom, _Priced] = field(default_factory=dict)
    # For each operator reached, its prices, and its options' indices by the layouts that are not weights'.
    state: dict[Operator, tuple[_Priced, dict[tuple[Layout, ...], int]]] = field(default_factory=dict)

    def propose(self, root: Root, layout: Layout) -> None:
        known = self.layouts.setdefault(root, set())
        if layout not in known and root.facts.stored is None:
            known.add(layout)
            self.queue.append((root, layout))

    def run(self) -> None:
        while self.queue:
            root, layout = self.queue.popleft()
            for operator, index in (*root.producers, *root.readers):
                seen = compose(inverse(operator.options[0].layouts[index]), layout)
                if seen is not None and seen != IDENTITY and self._reach(operator):
                    prices = self.state[operator][0]
                    for variant, cost in prices.variants(index, seen):
                        if self._add(operator, variant, cost):
                            self._blend(operator, variant, prices)

    def _reach(self, operator: Operator) -> bool:
        operator.reached = True
        if operator.site and not operator.rule and not operator.pinned:
            try:
                operator.rule = rule_of(operator.site)
            except Unknown as unknown:
                operator.pinned = str(unknown)
            else:
                freedom = operator.rule.freedom
                prices = self.shared.setdefault(freedom, _Priced(freedom, self.target))
                self.state[operator] = prices, {_key(operator, operator.options[0].layouts): 0}
        return operator.rule is not None

    def _blend(self, operator: Operator, variant: Variant, prices: _Priced) -> None:
        if type(prices.freedom).blends is not Freedom.blends:
            known = [option.variant for option in operator.options[1:]]
            for blend, cost in prices.priced(prices.freedom.blends(variant, known)):
                self._add(operator, blend, cost)

    def _add(self, operator: Operator, variant: Variant, cost: int) -> bool:
        """Whether the variant is a new option."""
        needs: list[Layout] = []
        fresh: list[tuple[Root, Layout]] = []
        for access, layout in zip(operator.operands, variant.layouts, strict=True):
            need = layout if access is None else compose(access.view, layout)
            if need is None:
                return False
            needs.append(need)
            if access is None:
                continue
            root = access.root
            if root.facts.stored is None:
                if need not in self.layouts[root]:
                    fresh.append((root, need))
            elif layout != IDENTITY and len(root.readers) > 1:
                cost += round(self.target.copied_weight * root.facts.bytes)
        option, indices = Option(variant, tuple(needs), cost), self.state[operator][1]
        if (index := indices.get(key := _key(operator, needs))) is not None:
            if cost < operator.options[index].cost:
                operator.options[index] = option
            return False
        if len(operator.options) >= MAX_OPTIONS or any(
            len(self.layouts[root]) >= MAX_LAYOUTS for root, _ in fresh
        ):
            self.problem.capped = True
            return False
        indices[key] = len(operator.options)
        operator.options.append(option)
        for root, need in fresh:
            self.propose(root, need)
        return True


def _key(operator: Operator, layouts: Sequence[Layout]) -> tuple[Layout, ...]:
    pairs = zip(operator.operands, layouts, strict=True)
    return tuple([layout for access, layout in pairs if access and access.root.facts.stored is None])


def spread(problem: Problem, target: Target) -> None:
    """Give each operator the options that these layouts suggest."""
    search = _Search(problem, target)
    for root in problem.roots:
        views = [reader.options[0].layouts[index] for reader, index in root.readers]
        if root.facts.constant or all(view == IDENTITY for view in views):
            search.layouts[root] = {IDENTITY, *views}
        else:
            for layout in (IDENTITY, *views):
                search.propose(root, layout)
    search.run()
