"""Dimshuffles for target strided, beside a baseline that takes every operator's first layout.

usage: strided_baseline.py FOLDER

The baseline loops over each operator's axes in their declared order, pays for each edge that cannot be read
as a view, and shares no copies. It may still group the axes as suits it best.
"""

import sys
from pathlib import Path

from unshuffle import files, pipeline
from unshuffle.algebra.layout import IDENTITY
from unshuffle.options import TIME_LIMIT
from unshuffle.preparing import prepared
from unshuffle.problem.graph import Operator, Option, Problem
from unshuffle.targets import BUILTIN


def copies(operator: Operator, option: Option) -> int:
    total = 0
    for index, access in enumerate(operator.operands):
        if access and (operator, index) in access.root.readers and not access.root.facts.constant:
            given = next((each.options[0].layouts[at] for each, at in access.root.producers), IDENTITY)
            total += given != option.layouts[index] and not operator.tolerates(option, index, given)
    return total


def first_layouts(problem: Problem) -> int:
    return sum(
        min(
            copies(operator, each) for each in operator.options if each.layouts == operator.options[0].layouts
        )
        for operator in problem.operators
    )


def main(folder: Path) -> None:
    print("| Model | First layouts | Unshuffle | Optimal |\n|---|--:|--:|---|")
    totals = [0, 0]
    for path in sorted(folder.glob("*.onnx")):
        scope = pipeline.analyse(prepared(files.read(path), {}))
        graphs = pipeline.solve(scope, BUILTIN["strided"], "cost", TIME_LIMIT)
        fixed = sum(layout is None for graph in graphs for _, layout in graph.problem.shuffles)
        baseline = fixed + sum(first_layouts(graph.problem) for graph in graphs)
        ours = fixed + sum(graph.assignment.total("shuffles") for graph in graphs)
        totals = [totals[0] + baseline, totals[1] + ours]
        optimal = all(graph.assignment.optimal for graph in graphs)
        print(f"| {path.stem} | {baseline} | {ours} | {'yes' if optimal else 'no'} |", flush=True)
    print(f"| Total | {totals[0]} | {totals[1]} | |")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
