"""Objectives, each a list of measures that are minimised in turn."""

from dataclasses import dataclass, replace

from unshuffle.algebra.layout import IDENTITY, at_nominal, shuffle
from unshuffle.assignment.encoding import Encoding, Shuffle
from unshuffle.assignment.program import Sum, minimise, total
from unshuffle.options import Objective
from unshuffle.problem.graph import Operator, Option, Problem
from unshuffle.target import Target

_MEASURES = {
    "cost": ("cost",),
    "count": ("shuffles", "bytes", "cost"),
    "bytes": ("bytes", "shuffles", "cost"),
}
# What is compared with the graph as it came: each measure in general, and at nominal sizes.
_READINGS = (("shuffles", False), ("shuffles", True), ("bytes", False), ("bytes", True))


@dataclass(frozen=True)
class Assignment:
    # Operators that a switch turned off are left out.
    chosen: dict[Operator, Option]
    shuffles: list[Shuffle]
    # Whether it has fewer shuffles or bytes than the graph. If not, it is the graph as it came.
    gains: bool = False
    optimal: bool = True
    # The objective's first measure, and the least that the solver could not rule out.
    value: int = 0
    bound: int = 0
    time: float = 0.0


def assign(problem: Problem, target: Target, objective: Objective, time_limit: float) -> Assignment:
    encoding = Encoding(problem, target)
    program = encoding.program
    original = best = Assignment(*encoding.decode(program.start))
    # The default is never worse than what came in, by any measure.
    limits = [
        (encoding.shuffles(*reading), max(_as_it_came(problem, *reading), _left(original.shuffles, *reading)))
        for reading in (_READINGS if objective == "cost" else ())
    ]
    for stage, measure in enumerate(_MEASURES[objective] if original.shuffles and problem.shuffles else ()):
        terms = encoding.objective(measure)
        while True:
            outcome = minimise(program, terms, time_limit - best.time)
            chosen, shuffles = encoding.decode(outcome.values)
            best = replace(best, chosen=chosen, shuffles=shuffles, time=best.time + outcome.time)
            if not _tighten(encoding, limits, outcome.values, shuffles):
                break
        value = total(terms, outcome.values)
        best = replace(best, optimal=best.optimal and outcome.optimal)
        if stage == 0:
            best = replace(best, value=value // 2, bound=outcome.bound // 2)
        program.start = outcome.values
        program.require(terms, most=value)
    gains = any(_left(best.shuffles, *reading) < _as_it_came(problem, *reading) for reading in _READINGS)
    return (
        replace(best, gains=True)
        if gains
        else replace(best, chosen=original.chosen, shuffles=original.shuffles)
    )


def _tighten(
    encoding: Encoding, limits: list[tuple[Sum, int]], values: list[bool], shuffles: list[Shuffle]
) -> bool:
    """Constraints that seldom bind would only slow the relaxation, so each is added once it is broken."""
    doubles = {each.root: None for each in shuffles if shuffle(each.source, each.layout) is None}
    broken = [(terms, limit) for terms, limit in limits if total(terms, values) > limit]
    for root in doubles:
        encoding.forbid_double_shuffles(root)
    for terms, limit in broken:
        encoding.program.require(terms, most=limit)
    return bool(doubles or broken)


def _left(shuffles: list[Shuffle], measure: str, nominal: bool) -> int:
    return sum(getattr(each.price, measure) for each in shuffles if not nominal or each.reorders_at_nominal)


def _as_it_came(problem: Problem, measure: str, nominal: bool) -> int:
    """The count or bytes of the graph's shuffles, less those that are left alone."""
    return sum(
        1 if measure == "shuffles" else site.input(0).bytes
        for site, layout in problem.shuffles
        if layout is not None and (not nominal or at_nominal(layout) != IDENTITY)
    )
