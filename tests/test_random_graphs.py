"""Seeded random graphs over all rule families, against ONNX Runtime."""

from dataclasses import replace

import pytest

from harness import check
from random_graphs import random_model
from unshuffle.options import OBJECTIVES
from unshuffle.targets import BUILTIN, ImageLayout
from unshuffle.targets.target import IMAGE_OPERATORS

# Each of these once failed.
REGRESSIONS = [907, 1062, 1209]


LIMITED = replace(BUILTIN["nhwc"], name="limited", change_types=False, max_rank=4, max_plane=16)
BLOCKED = replace(BUILTIN["onnx"], name="blocked", layouts=dict.fromkeys(IMAGE_OPERATORS, ImageLayout(4)))
RUNS = [
    ("onnx", REGRESSIONS),
    *(("onnx", range(start, start + 50)) for start in range(0, 400, 50)),
    *((target, range(400, 480)) for target in ("onnxruntime", "nhwc", LIMITED, BLOCKED)),
]


@pytest.mark.parametrize(("target", "seeds"), RUNS, ids=lambda each: str(getattr(each, "name", each)))
def test_random_graphs(target, seeds):
    removed = 0
    for seed in seeds:
        model, inputs = random_model(seed)
        print("seed", seed)
        _, plan = check(
            model, inputs=inputs, target=target, objective=OBJECTIVES[seed % 3], verify=seed % 10 == 0
        )
        removed += plan.before.shuffles - plan.after.shuffles
    assert removed > len(seeds)


@pytest.mark.parametrize("seed", [2038, 2046, 2082, 2087])
def test_verification_passes_graphs_that_it_once_refused(seed):
    model, inputs = random_model(seed)
    check(model, inputs=inputs, target="nhwc", objective=OBJECTIVES[seed % 3], verify=True)
