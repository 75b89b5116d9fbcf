"""Layout assignment as a 0-1 program.

There is one variable for each option, and one for each root and layout that is true if a reader needs that
layout and the producer gives another. So a shuffle that many readers share is paid once.

In a dynamic graph each shuffle is measured twice: in general, and at nominal sizes, where one that only
moves a batch of 1 reorders nothing.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from unshuffle.algebra.layout import IDENTITY, Layout, at_nominal, shuffle
from unshuffle.assignment.program import Program, Sum, total
from unshuffle.problem import pricing
from unshuffle.problem.graph import Operator, Option, Problem, Root
from unshuffle.problem.pricing import Price
from unshuffle.target import Target

# The variables under which an operand is in each layout.
_Layouts = dict[Layout, list[int]]


class Shuffle(NamedTuple):
    root: Root
    source: Layout
    layout: Layout
    price: Price

    @property
    def reorders_at_nominal(self) -> bool:
        return at_nominal(self.source) != at_nominal(self.layout)


class Encoding:
    def __init__(self, problem: Problem, target: Target) -> None:
        self.program = Program()
        self._true = self.program.variable(True)
        self.program.require({self._true: 1}, 1)
        self._variables: dict[Operator, list[int]] = {}
        self._switches: dict[Operator, int] = {}
        for operator in problem.operators:
            self._choose_one(operator)
        self._prices: dict[Root, Price] = {}
        # The shuffles' variables in general, and at nominal sizes.
        self._paid: tuple[dict[int, Price], dict[int, Price]] = {}, {}
        self._scattered: dict[int, int] = {}
        self._target = target
        for root in problem.roots:
            uses = (*root.producers, *root.readers)
            if root.facts.stored is None and any(
                len(o.options) > 1 or o.options[0].layouts[at] != IDENTITY for o, at in uses
            ):
                self._link(root, pricing.price(root, target))

    def shuffles(self, measure: str, nominal: bool) -> Sum:
        """The sum of one field of the shuffles' prices."""
        return {variable: getattr(price, measure) for variable, price in self._paid[nominal].items()}

    def objective(self, measure: str) -> Sum:
        """Twice the measure, as the sum of its two readings. Shuffles are counted in general alone."""
        terms = Counter(self.shuffles(measure, False))
        terms.update(self.shuffles(measure, measure != "shuffles"))
        if measure == "cost":
            terms.update(dict.fromkeys(self._switches.values(), 2))
            terms.update({variable: 2 * cost for variable, cost in self._scattered.items()})
            for operator, variables in self._variables.items():
                terms.update(
                    {v: 2 * option.cost for v, option in zip(variables, operator.options, strict=True)}
                )
        return {variable: weight for variable, weight in terms.items() if weight}

    def forbid_double_shuffles(self, root: Root) -> None:
        """Two layouts with no common cut are more than one Transpose apart."""
        given = self._given(root)
        for reader in root.readers:
            for layout, needing in self._layouts([reader]).items():
                apart = [
                    v for source, giving in given.items() if shuffle(source, layout) is None for v in giving
                ]
                if apart:
                    self.program.require(Counter(needing + apart), most=1)

    def decode(self, values: list[bool]) -> tuple[dict[Operator, Option], list[Shuffle]]:
        chosen = {
            operator: option
            for operator, variables in self._variables.items()
            for option, variable in zip(operator.options, variables, strict=True)
            if values[variable]
        }
        shuffles = []
        for root, price in self._prices.items():
            source = next((chosen[o].layouts[index] for o, index in root.producers if o in chosen), IDENTITY)
            needs = {chosen[o].layouts[index]: None for o, index in root.readers if o in chosen}
            slow = price._replace(cost=price.cost + self._surcharge(price))
            shuffles += [
                Shuffle(root, source, layout, price if pricing.is_quick(source, layout) else slow)
                for layout in needs
                if layout != source
            ]
        return chosen, shuffles

    def _choose_one(self, operator: Operator) -> None:
        if len(operator.options) == 1 and operator.switch is None:
            self._variables[operator] = [self._true]
            return
        runs = operator.switch is None or not operator.switch.side
        variables = [self.program.variable(runs and index == 0) for index in range(len(operator.options))]
        self._variables[operator] = variables
        terms = dict.fromkeys(variables, 1)
        if operator.switch:
            if operator.switch.key not in self._switches:
                self._switches[operator.switch.key] = self.program.variable(False)
            terms[self._switches[operator.switch.key]] = 1 if runs else -1
        self.program.require(terms, int(runs), int(runs))

    def _layouts(self, uses: Sequence[tuple[Operator, int]]) -> _Layouts:
        found: _Layouts = {}
        for operator, index in uses:
            for option, variable in zip(operator.options, self._variables[operator], strict=True):
                found.setdefault(option.layouts[index], []).append(variable)
        return found

    def _given(self, root: Root) -> _Layouts:
        return self._layouts(root.producers) or {IDENTITY: [self._true]}

    def _link(self, root: Root, price: Price) -> None:
        self._prices[root] = price
        given, needs = self._given(root), [self._layouts([reader]) for reader in root.readers]
        general = nominal = self._pay(needs, lambda layout: given.get(layout, ()), pricing.permitted(root))
        if not all(isinstance(extent, int) for extent in root.facts.shape or ()):
            alike: _Layouts = {}
            for layout, giving in given.items():
                alike.setdefault(at_nominal(layout), []).extend(giving)
            if any(alike.get(at_nominal(layout)) != given.get(layout) for each in needs for layout in each):
                nominal = self._pay(needs, lambda layout: alike.get(at_nominal(layout), ()), None)
        for paid, variables in zip(self._paid, (general, nominal), strict=True):
            paid.update(dict.fromkeys(variables, price))
        quick = {
            layout: [source for source in given if pricing.is_quick(source, layout)]
            for each in needs
            for layout in each
        }
        slow = [
            {layout: each[layout] for layout in each if len(quick[layout]) < len(given)} for each in needs
        ]
        variables = self._pay(
            slow, lambda layout: [v for source in quick[layout] for v in given[source]], None
        )
        self._scattered.update(dict.fromkeys(variables, self._surcharge(price)))

    def _surcharge(self, price: Price) -> int:
        return round(price.bytes * self._target.scattered_shuffle)

    def _pay(
        self, needs: list[_Layouts], giving: Callable[[Layout], Sequence[int]], permitted: set[Layout] | None
    ) -> list[int]:
        """A variable for each layout that is true if it is needed and not given."""
        paid: dict[Layout, int] = {}
        for layout, needing in (item for each in needs for item in each.items()):
            # One row for all of a reader's options with this need keeps the relaxation nearly exact.
            terms = dict.fromkeys(needing, -1)
            for variable in giving(layout):
                terms[variable] = terms.get(variable, 0) + 1
            if terms.get(self._true) == 1 or not any(terms.values()):
                continue
            if permitted is None or layout in permitted:
                if layout not in paid:
                    paid[layout] = self.program.variable(False)
                self.program.start[paid[layout]] |= total(terms, self.program.start) < 0
                terms[paid[layout]] = 1
            self.program.require(terms, 0)
        return list(paid.values())
