"""Small graphs, each a trap or an opportunity, with the most shuffles that it may keep."""

import re
from pathlib import Path

import pytest

from harness import check, count, parse
from unshuffle.options import OBJECTIVES

CASES = sorted(Path(__file__).with_name("cases").glob("*.onnxtxt"))


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path, objective):
    text = path.read_text()
    model = parse(text)
    optimized, plan = check(model, objective=objective, verify=True)
    assert plan.after.shuffles <= int(re.search(r"# shuffles: (\d+)", text)[1])
    assert optimized == model or count(optimized, "Transpose") == plan.after.shuffles
