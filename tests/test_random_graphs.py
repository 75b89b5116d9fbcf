"""Seeded random graphs over all rule families, against ONNX Runtime."""

import pytest

from harness import check
from random_graphs import random_model
from unshuffle.options import OBJECTIVES

# Each of these once failed.
REGRESSIONS = [907, 1062, 1209]


@pytest.mark.parametrize(
    "seeds", [REGRESSIONS, *(range(start, start + 50) for start in range(0, 600, 50))], ids=str
)
def test_random_graphs(seeds):
    removed = 0
    for seed in seeds:
        model, inputs = random_model(seed)
        print("seed", seed)
        _, plan = check(model, inputs=inputs, objective=OBJECTIVES[seed % 3], verify=seed % 5 == 0)
        removed += plan.before.shuffles - plan.after.shuffles
    assert removed > len(seeds)
