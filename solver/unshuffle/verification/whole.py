"""The models from end to end: their interfaces, and a run the way that users will run them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from unshuffle.algebra.size import factors
from unshuffle.errors import MismatchError
from unshuffle.shapes.inference import RANDOM
from unshuffle.shapes.site import Facts
from unshuffle.verification.closeness import Tolerance, difference, jumps, rounding
from unshuffle.verification.matching import fed
from unshuffle.verification.runtime import Array, Arrays, RunError, Runtime


class Sample(NamedTuple):
    """A run of the original."""

    inputs: Arrays
    outputs: list[Array]


def sizes(inputs: Arrays) -> str:
    shapes = [f"{value.name}={list(array.shape)}" for value, array in inputs.items()]
    return "at " + " ".join(shapes[:4]) + " ..." * (len(shapes) > 4) if shapes else "without inputs"


def check_interface(original: ir.Graph, optimized: ir.Graph) -> None:
    for kind, old, new in (
        ("input", fed(original), fed(optimized)),
        ("output", list(original.outputs), list(optimized.outputs)),
    ):
        if (before := [value.name for value in old]) != (after := [value.name for value in new]):
            raise MismatchError(f"the {kind}s are {after} instead of {before}")
        for a, b in zip(old, new, strict=True):
            if a.type != b.type:
                raise MismatchError(f"the {kind} '{a.name}' has type {b.type} instead of {a.type}")


def check_runs(
    models: tuple[ir.Model, ir.Model],
    runtimes: tuple[Runtime, Runtime],
    facts: Mapping[ir.Value, Facts],
    samples: list[Sample],
) -> None:
    """The optimized model must run wherever the original does, and survive the optimizations that it does."""
    nodes = list(models[0].graph.all_nodes())
    is_random = any(node.op_type in RANDOM or (node.op_type == "Dropout" and _trains(node)) for node in nodes)
    is_smooth = not is_random and not any(jumps(node, facts) for node in nodes)
    loose = max(1e-2, 30 * rounding(each.dtype for each in facts.values()))
    load = cache(lambda side, optimize: runtimes[side].whole(optimize))

    def problem(sample: Sample, side: int, optimize: bool, values: bool = is_smooth) -> str | None:
        graph = models[side].graph
        try:
            results = load(side, optimize)(dict(zip(fed(graph), sample.inputs.values(), strict=True)))
        except RunError as error:
            return f"fails to run: {error}"
        for value, source, expected in zip(
            graph.outputs, models[0].graph.outputs, sample.outputs, strict=True
        ):
            got = results[value]
            if values:
                found = difference(expected, got, Tolerance(loose), loose**2)
            elif isinstance(got, np.ndarray) and not is_random and _is_static(facts[source], sample, facts):
                found = (got.shape != expected.shape and difference(expected, got, Tolerance(0))) or None
            else:
                found = None
            if found:
                return f"gives an output '{value.name}' that {found}"
        return None

    for sample in samples:
        if (found := problem(sample, 1, True)) is None:
            continue
        where = sizes(sample.inputs)
        # Values that drift apart prove nothing by themselves, since a model can be chaotic.
        if (plain := problem(sample, 1, False, False)) and not problem(sample, 0, False, False):
            raise MismatchError(f"{where}, the optimized model {plain}")
        if not problem(sample, 0, True):
            blame = "" if problem(sample, 1, False) else " and with ONNX Runtime's optimizations on"
            raise MismatchError(f"{where}{blame}, the optimized model {found}")


def _trains(dropout: ir.Node) -> bool:
    return len(dropout.inputs) > 2


def _is_static(output: Facts, sample: Sample, facts: Mapping[ir.Value, Facts]) -> bool:
    """Whether the shapes of the inputs, and not their values, decide that of an output."""
    known = {s for value in sample.inputs for size in facts[value].shape or () for s in factors(size)[1]}
    return output.shape is not None and all(known.issuperset(factors(size)[1]) for size in output.shape)
