"""Explanations name both ends of a conflict, and their remedies work."""

import unshuffle
from harness import parse
from random_graphs import random_model
from test_boundaries import NET
from test_targets import SCORES


def remedies(explanation):
    return {remedy.change: remedy.left for remedy in explanation.remedies}


def test_both_ends_and_the_path_between_them():
    explanation = unshuffle.explain(parse(NET))
    first = next(conflict for conflict in explanation.conflicts if conflict.giver.op_type == "input")
    assert (first.giver.label, first.taker.label) == ("input 'image'", "Conv 'c'")
    assert set(first.path) == {"Neg", "[shuffle]"}
    assert "--io-layout image=0,3,1,2" in first.remedies and "--io-layout mask=0,3,1,2" not in first.remedies


def test_a_remedy_does_what_it_says():
    left = remedies(unshuffle.explain(parse(NET)))["--io-layout image=0,3,1,2"]
    assert unshuffle.optimize(parse(NET), io_layout="image=0,3,1,2").plan.after.shuffles == left == 1


def test_another_target():
    assert remedies(unshuffle.explain(parse(SCORES)))["--target onnxruntime"] == 0


def test_a_pinned_size():
    model = parse("g (float[N,H,4] x) => (float[H,N,4] y) { y = Transpose<perm=[1,0,2]>(x) }")
    assert remedies(unshuffle.explain(model))["--dim N=1"] == 0


def test_repeated_layers_are_grouped_and_a_missing_rule_is_named():
    layer = "t{0} = Transpose<perm=[0,2,3,1]>(x{0})  n{0} = LRN<size=3>(t{0})  u{0} = Transpose<perm=[0,3,1,2]>(n{0})  x{1} = Conv<pads=[1,1,1,1]>(u{0}, w_a)"
    body = " ".join(layer.format(at, at + 1) for at in range(4))
    explanation = unshuffle.explain(
        parse(f"g (float[1,3,4,5] x0, float[3,3,3,3] w_a) => (float[1,3,4,5] x4) {{ {body} }}")
    )
    assert [conflict.count for conflict in explanation.conflicts] == [4, 3, 1]
    assert remedies(explanation)["a rule that lets LRN take any layout"] == 0
    assert "1. 4 shuffles between LRN and Conv" in str(explanation)


def test_every_shuffle_of_random_graphs_is_explained():
    for seed in range(40):
        model, target = random_model(seed)[0], ("onnx", "nhwc", "strided")[seed % 3]
        explanation = unshuffle.explain(model, target=target)
        plan = unshuffle.optimize(model, target=target, verify=False).plan
        assert sum(conflict.count for conflict in explanation.conflicts) == plan.after.shuffles, seed
        assert target in str(explanation)
