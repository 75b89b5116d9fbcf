"""Layout assignment as a 0-1 program.

There is one variable for each option, and one for each root and layout that is true if a reader needs that
layout and the producer gives another. So a shuffle that many readers share is paid once.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from unshuffle.algebra.layout import IDENTITY, Layout, at_nominal, shuffle
from unshuffle.assignment.program import Program, Sum, minimise, total
from unshuffle.options import Objective
from unshuffle.problem import pricing
from unshuffle.problem.graph import Operator, Option, Problem, Root
from unshuffle.problem.pricing import Price
from unshuffle.target import Target


class Shuffle(NamedTuple):
    root: Root
    source: Layout
    layout: Layout
    price: Price


@dataclass(frozen=True)
class Assignment:
    # Operators that a switch turned off are left out.
    chosen: dict[Operator, Option]
    shuffles: list[Shuffle]
    optimal: bool = True
    # The value of the objective's first measure, and the least that the solver could not rule out.
    value: int = 0
    bound: int = 0
    time: float = 0.0


# The variables under which an operator puts an operand in each layout.
_Layouts = dict[Layout, list[int]]


class _Encoding:
    def __init__(self, problem: Problem, target: Target) -> None:
        self.program = Program()
        self.true = self.program.variable(True)
        self.program.require({self.true: 1}, 1)
        self.variables: dict[Operator, list[int]] = {}
        self.measures: dict[str, dict[int, int]] = {name: {} for name in Price._fields}
        self.prices: dict[Root, Price] = {}
        switches: dict[Operator, int] = {}
        for operator in problem.operators:
            self._choose_one(operator, switches)
        self.measures["cost"].update(dict.fromkeys(switches.values(), 1))
        for root in problem.roots:
            uses = (*root.producers, *root.readers)
            if root.facts.stored is None and any(len(o.options) > 1 or o.options[0].layouts[i] != IDENTITY for o, i in uses):
                self.prices[root] = pricing.price(root, target)
                for layout, variable in self.pay_for(root, pricing.permitted(root)):
                    for name, amount in zip(Price._fields, self.prices[root], strict=True):
                        self.measures[name][variable] = amount

    def _choose_one(self, operator: Operator, switches: dict[Operator, int]) -> None:
        if len(operator.options) == 1 and operator.switch is None:
            self.variables[operator] = [self.true]
            return
        runs = operator.switch is None or not operator.switch.side
        variables = [self.program.variable(runs and index == 0) for index in range(len(operator.options))]
        self.variables[operator] = variables
        self.measures["cost"].update(zip(variables, (option.cost for option in operator.options), strict=True))
        terms = dict.fromkeys(variables, 1)
        if operator.switch:
            if operator.switch.key not in switches:
                switches[operator.switch.key] = self.program.variable(False)
            terms[switches[operator.switch.key]] = 1 if runs else -1
        self.program.require(terms, int(runs), int(runs))

    def layouts(self, uses: Sequence[tuple[Operator, int]]) -> _Layouts:
        found: _Layouts = {}
        for operator, index in uses:
            for option, variable in zip(operator.options, self.variables[operator], strict=True):
                found.setdefault(option.layouts[index], []).append(variable)
        return found

    def given(self, root: Root) -> _Layouts:
        return self.layouts(root.producers) or {IDENTITY: [self.true]}

    def pay_for(
        self, root: Root, permitted: set[Layout] | None, view: Callable[[Layout], Layout] | None = None
    ) -> Iterator[tuple[Layout, int]]:
        """A variable for each layout that is true if it is needed and, seen through `view`, not given."""
        given, paid = self.given(root), dict[Layout, int]()
        for reader in root.readers:
            for layout, needing in self.layouts([reader]).items():
                # One row for all of a reader's options with this need keeps the relaxation nearly exact.
                terms = dict.fromkeys(needing, -1)
                alike = [layout] if view is None else [each for each in given if view(each) == view(layout)]
                for variable in (variable for each in alike for variable in given.get(each, ())):
                    terms[variable] = terms.get(variable, 0) + 1
                if terms.get(self.true) == 1 or not any(terms.values()):
                    continue
                if permitted is None or layout in permitted:
                    if layout not in paid:
                        paid[layout] = self.program.variable(False)
                    self.program.start[paid[layout]] |= total(terms, self.program.start) < 0
                    terms[paid[layout]] = 1
                self.program.require(terms, 0)
        return iter(paid.items())

    def forbid_double_shuffles(self, root: Root) -> None:
        given = self.given(root)
        for reader in root.readers:
            for layout, needing in self.layouts([reader]).items():
                apart = [v for source, giving in given.items() if shuffle(source, layout) is None for v in giving]
                if apart:
                    self.program.require(dict.fromkeys(needing + apart, 1), most=1)

    def decode(self, values: list[bool]) -> Assignment:
        chosen = {
            operator: option
            for operator, variables in self.variables.items()
            for option, variable in zip(operator.options, variables, strict=True)
            if values[variable]
        }
        shuffles = []
        for root, price in self.prices.items():
            source = next((chosen[o].layouts[index] for o, index in root.producers if o in chosen), IDENTITY)
            needs = {chosen[o].layouts[index]: None for o, index in root.readers if o in chosen}
            shuffles += [Shuffle(root, source, layout, price) for layout in needs if layout != source]
        return Assignment(chosen, shuffles)


def assign(problem: Problem, target: Target, objective: Objective, time_limit: float) -> Assignment:
    encoding = _Encoding(problem, target)
    program, measures = encoding.program, encoding.measures
    assignment = encoding.decode(program.start)
    if not assignment.shuffles:
        return assignment
    guards = _guards(problem, encoding, assignment) if objective == "cost" else []
    stages = {"cost": ["cost"], "count": ["count", "bytes", "cost"], "bytes": ["bytes", "count", "cost"]}[objective]
    optimal, time, results = True, 0.0, []
    for name in stages:
        # Constraints that seldom bind would only slow the relaxation, so each is added once it is broken.
        while True:
            outcome = minimise(program, measures[name], time_limit - time)
            time += outcome.time
            assignment = encoding.decode(outcome.values)
            doubles = {each.root: None for each in assignment.shuffles if shuffle(each.source, each.layout) is None}
            broken = [guard for guard in guards if guard.measure(assignment.shuffles) > guard.limit]
            if not doubles and not broken:
                break
            for root in doubles:
                encoding.forbid_double_shuffles(root)
            for guard in broken:
                program.require(guard.terms(), most=guard.limit)
        optimal &= outcome.optimal
        results.append((total(measures[name], outcome.values), outcome.bound))
        program.start = outcome.values
        program.require(measures[name], most=results[-1][0])
    return Assignment(assignment.chosen, assignment.shuffles, optimal, *results[0], time)


class _Guard(NamedTuple):
    measure: Callable[[list[Shuffle]], int]
    terms: Callable[[], Sum]
    limit: int


def _guards(problem: Problem, encoding: _Encoding, original: Assignment) -> list[_Guard]:
    """No more shuffles or bytes than came in: in general, and at nominal sizes, where a batch of 1 hides some."""

    def guard(name: str, nominal: bool) -> _Guard:
        def measure(shuffles: list[Shuffle]) -> int:
            real = (each for each in shuffles if not nominal or at_nominal(each.source) != at_nominal(each.layout))
            return sum(getattr(each.price, name) for each in real)

        def terms() -> Sum:
            if not nominal:
                return encoding.measures[name]
            prices = encoding.prices.items()
            return {v: getattr(price, name) for root, price in prices for _, v in encoding.pay_for(root, None, at_nominal)}

        came = [site for site, layout in problem.shuffles if layout and (not nominal or at_nominal(layout) != IDENTITY)]
        limit = sum(1 if name == "count" else site.input(0).bytes for site in came)
        return _Guard(measure, terms, max(limit, measure(original.shuffles)))

    return [guard(name, nominal) for name in ("count", "bytes") for nominal in (False, True)]
