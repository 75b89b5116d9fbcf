"""The solver against brute force and against a minimum cut."""

import itertools
import math
import random

import networkx
import pytest

import unshuffle
from harness import check, parse
from random_graphs import random_model
from unshuffle import files
from unshuffle.algebra.layout import IDENTITY, shuffle
from unshuffle.assignment import program
from unshuffle.assignment.solving import assign
from unshuffle.problem import pricing
from unshuffle.problem.building import build
from unshuffle.problem.candidates import spread
from unshuffle.shapes.inference import infer
from unshuffle.targets.builtin import ONNX


def totals(problem, chosen):
    """Shuffles and bytes of one choice of options, or None if it is not allowed."""
    shuffles = moved = 0
    for root in problem.roots:
        if root.facts.stored is not None:
            continue
        source = next((chosen[operator].layouts[at] for operator, at in root.producers), IDENTITY)
        needs = {chosen[operator].layouts[at] for operator, at in root.readers} - {source}
        permitted = pricing.permitted(root, ONNX) if needs else None
        if permitted is not None and needs - permitted:
            return None
        # With no common cut, the way leads through the identity.
        copies = needs | {IDENTITY for need in needs if shuffle(source, need) is None}
        tariff = pricing.tariff(root, ONNX)
        shuffles, moved = shuffles + tariff.counted * len(copies), moved + tariff.bytes * len(copies)
    return shuffles, moved


@pytest.mark.parametrize("objective", ["count", "bytes"])
def test_against_brute_force(objective):
    compared = 0
    for seed in range(220):
        scope = infer(files.read(random_model(seed)[0]).load())
        problem = build(scope, ONNX)
        spread(problem, ONNX)
        operators = problem.operators
        static = all(
            isinstance(extent, int) for facts in scope.facts.values() for extent in facts.shape or ()
        )
        if not static or not 1 < math.prod(len(operator.options) for operator in operators) < 600:
            continue
        choices = itertools.product(*(operator.options for operator in operators))
        found = filter(
            None, (totals(problem, dict(zip(operators, choice, strict=True))) for choice in choices)
        )
        best = min(found, key=lambda pair: pair if objective == "count" else pair[::-1])
        assignment = assign(problem, ONNX, objective, 10)
        assert assignment.optimal and totals(problem, assignment.chosen) == best, seed
        compared += 1
    assert compared > 30


def two_layout_graph(seed):
    """Square matrices, each either transposed or not, and the flow network whose cuts are its shuffles.

    Every value is read once, so no shuffle is shared and each is one edge.
    """
    rng, network, lines = random.Random(seed), networkx.DiGraph(), []
    count = rng.randint(3, 12)
    inputs = {f"x{index}": rng.random() < 0.5 for index in range(count)}
    open_values = []
    for name, flipped in inputs.items():
        lines.append(f"{name}_ = {'Transpose' if flipped else 'Identity'}({name})")
        open_values.append((f"{name}_", "transposed" if flipped else "plain"))

    def link(a, b):
        for edge in ((a, b), (b, a)):
            network.add_edge(*edge, capacity=network.get_edge_data(*edge, {"capacity": 0})["capacity"] + 1)

    while len(open_values) > 1:
        rng.shuffle(open_values)
        (left, first), (right, second), name = open_values.pop(), open_values.pop(), f"v{len(lines)}"
        lines.append(f"{name} = Sub({left}, {right})")
        link(first, name), link(second, name)
        open_values.append((name, name))
    flipped = rng.random() < 0.5
    lines.append(f"y = {'Transpose' if flipped else 'Identity'}({open_values[0][0]})")
    link(open_values[0][1], "transposed" if flipped else "plain")
    network.add_nodes_from(["plain", "transposed"])
    signature = ", ".join(f"float[9,9] {name}" for name in inputs)
    return f"g ({signature}) => (float[9,9] y) {{ {' '.join(lines)} }}", network


@pytest.mark.parametrize("seed", range(40))
def test_against_minimum_cut(seed):
    text, network = two_layout_graph(seed)
    _, plan = check(text, objective="count")
    assert (
        plan.after.shuffles == plan.solver.bound == networkx.minimum_cut_value(network, "plain", "transposed")
    )


JOIN = """g (float[1,4,6] a, float[1,4,6] b, float[50,6,4] c) => (float[50,6,4] y) {
    p = Transpose<perm=[0,2,1]>(a)  q = Transpose<perm=[0,2,1]>(b)  s = Sum(p, q, c)
    t = Transpose<perm=[0,2,1]>(s)  r = Relu(t)  y = Transpose<perm=[0,2,1]>(r) }"""


def test_objectives_differ():
    text = """g (float[1,4,6] a, float[1,4,6] b, float[1,4,6] c, float[50,1,1] d) => (float[50,6,4] y) {
        p = Transpose<perm=[0,2,1]>(a)  q = Transpose<perm=[0,2,1]>(b)  r = Transpose<perm=[0,2,1]>(c)
        y = Sum(p, q, r, d) }"""
    assert check(text, objective="count")[1].after.shuffles == 1
    assert check(text, objective="bytes")[1].after.bytes == 3 * 96
    # One large shuffle would cost less than three launches, but move more than came in.
    assert check(text)[1].after.bytes == 3 * 96


def test_no_time_gives_a_valid_plan_that_says_so():
    _, plan = check(JOIN, time_limit=0)
    assert plan.solver.status == "feasible" and plan.solver.bound <= plan.solver.value
    solver = unshuffle.optimize(parse(JOIN), verify=False).plan.solver
    assert solver.status == "optimal" and solver.bound == solver.value < plan.solver.value


def test_a_large_program_solved_in_parts_has_the_same_optimum(monkeypatch):
    models = [random_model(seed)[0] for seed in range(25)]
    whole = [unshuffle.optimize(model, verify=False).plan.solver for model in models]
    monkeypatch.setattr(program, "_BATCH", 8)
    parts = [unshuffle.optimize(model, verify=False).plan.solver for model in models]
    assert [(each.value, each.bound) for each in parts] == [(each.value, each.bound) for each in whole]


def test_the_plan_says_when_candidates_were_capped():
    perms = list(itertools.permutations(range(5)))[1:40]
    lines = " ".join(f"t{at} = Transpose<perm={list(perm)}>(x)" for at, perm in enumerate(perms))
    total = ", ".join(f"t{at}" for at in range(len(perms)))
    _, plan = check(f"g (float[2,2,2,2,2] x) => (float[2,2,2,2,2] y) {{ {lines} y = Sum({total}) }}")
    assert plan.solver.capped
    assert not check(JOIN)[1].solver.capped
