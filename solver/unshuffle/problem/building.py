"""From a graph with its facts to roots, views and operators."""

from unshuffle.algebra.layout import IDENTITY, compose, cut, inverse
from unshuffle.problem.graph import Access, Measure, Problem, View
from unshuffle.rules.table import RULES, view_of
from unshuffle.rules.views import SHUFFLING
from unshuffle.shapes.inference import Scope, captures, graphs_of
from unshuffle.shapes.site import Site, Unknown


def build(scope: Scope) -> Problem:
    problem = Problem(scope)
    for site in scope.sites:
        node = site.node
        arithmetic = bool(site.outputs) and site.outputs[0].contents is not None
        if site.op_type in ("Shape", "Size") and arithmetic:
            problem.steps.append(Measure(site))
            continue
        pinned = "it computes sizes" if arithmetic else None
        if not arithmetic:
            try:
                if view := _view(site, problem) or _repetition(site, problem):
                    problem.steps.append(view)
                    continue
            except Unknown as unknown:
                pinned = str(unknown)
                if (
                    site.op_type in SHUFFLING
                    and not site.outputs[0].constant
                    and 0 not in (site.outputs[0].shape or ())
                ):
                    problem.shuffles.append((site, None))
        graphs = [] if site.op_type in RULES or site.op_type == "Constant" else graphs_of(node)
        operator = problem.operator(site, list(node.inputs), list(node.outputs), captures(graphs))
        operator.pinned = "values cross into its bodies as they are" if graphs else pinned
        problem.steps.append(operator)
    outputs = problem.operator(None, list(scope.graph.outputs), [])
    outputs.pinned = "the graph's outputs keep their layout"
    problem.steps.append(outputs)
    return problem


def _view(site: Site, problem: Problem) -> View | None:
    layout, source = view_of(site), site.node.inputs[0] if site.inputs else None
    if layout is None or source is None:
        return None
    root, before = problem.access(source)
    after = compose(before, layout)
    # A chain is cut at the Reshape that no layout passes, so that the Transposes after it can still cancel.
    if after is None or cut(inverse(after), site.result()) is None:
        raise Unknown("its axes have no common cut with those transposed before it")
    problem.accesses[site.node.outputs[0]] = Access(root, after)
    if layout != IDENTITY and not root.facts.constant:
        problem.shuffles.append((site, layout))
    return View(site, layout)


def _repetition(site: Site, problem: Problem) -> View | None:
    first = problem.scope.twins.get(site.node)
    # A quantized unit may be meant to have its own DequantizeLinear.
    if first is None or site.op_type == "DequantizeLinear" or site.outputs[0].constant:
        return None
    for value, twin in zip(site.node.outputs, first.node.outputs, strict=True):
        problem.accesses[value] = problem.access(twin)
    return View(site, repeats=first)
