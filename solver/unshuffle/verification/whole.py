"""The models from end to end: their interfaces, and runs the way that users will run them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from unshuffle.algebra.size import factors
from unshuffle.errors import MismatchError
from unshuffle.shapes.site import Facts
from unshuffle.shapes.twins import RANDOM
from unshuffle.verification.closeness import Tolerance, difference, jumps, rounding
from unshuffle.verification.runtime import Array, Arrays, Runtime, fed
from unshuffle.verification.session import RunError, Worker


class Sample(NamedTuple):
    """A run of the original."""

    inputs: Arrays
    outputs: Arrays


def sizes(inputs: Mapping[ir.Value, Array]) -> str:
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
    old: Runtime,
    new: Runtime,
    worker: Worker,
    facts: Mapping[ir.Value, Facts],
    samples: list[Sample],
    empties: list[Arrays],
) -> int:
    """The optimized model must run wherever the original does, and survive the optimizations that it does.

    Gives how many of `empties`, inputs with sizes of 0, the original accepts.
    """
    nodes = list(old.graph.all_nodes())
    is_random = any(
        node.op_type in RANDOM or (node.op_type == "Dropout" and node.inputs[2:]) for node in nodes
    )
    is_smooth = not is_random and not any(jumps(node, facts) for node in nodes)
    loose = max(1e-2, 30 * rounding(each.dtype for each in facts.values()))
    given = {s for value in fed(old.graph) for size in facts[value].shape or () for s in factors(size)[1]}
    load = cache(Runtime.whole)

    def has_sure_shape(output: ir.Value) -> bool:
        shape = facts.get(output, Facts()).shape
        return is_smooth or (shape is not None and all(given.issuperset(factors(size)[1]) for size in shape))

    def problem(sample: Sample, runtime: Runtime, optimize: bool, values: bool) -> str | None:
        is_empty = any(not array.size for array in sample.inputs.values())
        try:
            program = load(runtime, optimize, worker if is_empty or optimize else None)
            results = program(dict(zip(fed(runtime.graph), sample.inputs.values(), strict=True)))
        except RunError as error:
            return f"fails to run: {error}"
        for value, source in zip(runtime.graph.outputs, old.graph.outputs, strict=True):
            expected, got = sample.outputs[source], results[value]
            misshapen = isinstance(got, np.ndarray) and got.shape != expected.shape and has_sure_shape(source)
            if (values or misshapen) and (found := difference(expected, got, Tolerance(loose), loose**2)):
                return f"gives an output '{value.name}' that {found}"
        return None

    accepted = []
    for inputs in empties:
        with suppress(RunError):
            accepted.append(Sample(inputs, load(old, False, worker)(inputs)))
    for sample in *samples, *accepted:
        if not (found := problem(sample, new, True, is_smooth)):
            continue
        where = sizes(sample.inputs)
        if plain := problem(sample, new, False, False):
            if not is_random or not problem(sample, old, False, False):
                raise MismatchError(f"{where}, the optimized model {plain}")
        # Values that drift apart prove nothing if those of the original do so too.
        elif not problem(sample, old, True, is_smooth):
            blame = "" if problem(sample, new, False, is_smooth) else " and with ONNX Runtime's optimizations"
            raise MismatchError(f"{where}{blame}, the optimized model {found}")
    return len(accepted)
