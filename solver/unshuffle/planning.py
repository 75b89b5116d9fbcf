"""From the graphs' assignments to the plan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from unshuffle import plan
from unshuffle.algebra.layout import IDENTITY, Layout, at_nominal, shuffle, transposition
from unshuffle.algebra.size import Product, Shape
from unshuffle.assignment.encoding import Shuffle
from unshuffle.assignment.solving import Assignment
from unshuffle.problem.graph import Operator, Problem
from unshuffle.shapes.site import Site
from unshuffle.target import Target


@dataclass(frozen=True)
class Solved:
    problem: Problem
    assignment: Assignment


def make_plan(graphs: Sequence[Solved], target: Target, objective: str) -> plan.Plan:
    """The main graph is the last."""
    shuffles = [each for graph in graphs for each in _shuffles(graph, target)]
    assignments, scope = [graph.assignment for graph in graphs], graphs[-1].problem.scope
    operators = [operator for graph in graphs for operator in graph.problem.operators]
    came = [each for graph in graphs for each in graph.problem.shuffles]
    hidden = sum(s.price.shuffles for each in assignments for s in each.shuffles if not s.reorders_at_nominal)
    extents = (extent for facts in scope.facts.values() for extent in facts.shape or ())
    return plan.Plan(
        target=target.name,
        objective=objective,
        sizes={
            s.name: s.nominal for extent in extents if isinstance(extent, Product) for s in extent.symbols
        },
        before=plan.Totals(
            len(came),
            sum(site.input(0).bytes for site, _ in came),
            sum(layout is None or at_nominal(layout) != IDENTITY for _, layout in came),
        ),
        after=plan.Totals(len(shuffles), sum(each.bytes for each in shuffles), len(shuffles) - hidden),
        solver=plan.Search(
            status="optimal" if all(each.optimal for each in assignments) else "feasible",
            value=sum(each.value for each in assignments),
            bound=sum(each.bound for each in assignments),
            capped=any(graph.problem.capped for graph in graphs),
            variants=sum(len(operator.options) for operator in operators if len(operator.options) > 1),
            deterministic_time=round(sum(each.time for each in assignments), 6),
        ),
        shuffles=shuffles,
        rewritten=[each for graph in graphs for each in _rewritten(graph.assignment)],
        split=[
            _name(operator.site)
            for graph in graphs
            for operator in graph.problem.operators
            if operator.site
            and operator not in graph.assignment.chosen
            and operator.switch == (operator, False)
        ],
        pinned=[
            plan.Pinned(_name(operator.site), operator.site.op_type, operator.pinned)
            for operator in operators
            if operator.site and operator.pinned and operator.reached
        ],
    )


def _name(site: Site) -> str:
    return site.node.name or next((value.name for value in site.node.outputs if value.name), "")


def _shuffles(graph: Solved, target: Target) -> Iterator[plan.Shuffle]:
    for each in graph.assignment.shuffles:
        if each.price.shuffles:
            shape, perm = transposition(shuffle(each.source, each.layout) or IDENTITY)
            place = each.root.value.name or "", str(each.source), str(each.layout)
            yield plan.Shuffle(
                *place,
                _listed(shape),
                list(perm),
                each.price.bytes,
                each.price.cost,
                _reason(each, graph.assignment),
            )
    reasons = {id(operator.site): operator.pinned for operator in graph.problem.operators}
    for site, layout in graph.problem.shuffles:
        if layout is None:
            facts, value = site.input(0), site.node.inputs[0]
            place = (value and value.name) or "", str(IDENTITY), "unknown"
            reason = f"{site.op_type} {_name(site)!r} is left alone: {reasons[id(site)]}"
            perm = tuple(site.attribute("perm", ()))
            yield plan.Shuffle(
                *place,
                _listed(facts.shape or ()),
                list(perm),
                facts.bytes,
                target.launch + facts.bytes,
                reason,
            )


def _listed(shape: Shape) -> list[int | str]:
    return [extent if isinstance(extent, int) else str(extent) for extent in shape]


def _reason(each: Shuffle, assignment: Assignment) -> str:
    def user(uses: Sequence[tuple[Operator, int]], layout: Layout, otherwise: str) -> str:
        chosen = assignment.chosen
        operator = next((o for o, index in uses if o in chosen and chosen[o].layouts[index] == layout), None)
        if operator is None or operator.site is None:
            return otherwise
        return f"{operator.site.op_type} {_name(operator.site)!r}" + (
            f" ({operator.pinned})" if operator.pinned else ""
        )

    giver = user(each.root.producers, each.source, "the graph's input")
    taker = user(each.root.readers, each.layout, "the graph's output")
    return f"{giver} gives one layout and {taker} needs another"


def _rewritten(assignment: Assignment) -> Iterator[plan.Rewritten]:
    for operator, option in assignment.chosen.items():
        if (site := operator.site) and option is not operator.options[0]:
            layouts, count = list(map(str, option.variant.layouts)), len(site.inputs)
            names = [access.root.value.name or "" for access in operator.operands[count:] if access]
            outputs = dict(zip(names, layouts[count:], strict=True))
            yield plan.Rewritten(
                _name(site),
                site.op_type,
                option.variant.form or site.op_type,
                layouts[:count],
                outputs,
                option.cost,
            )
