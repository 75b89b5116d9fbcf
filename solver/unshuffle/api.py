"""The library's entry points. Every other interface calls these."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from unshuffle import files
from unshuffle.assignment.solving import assign
from unshuffle.errors import InputError
from unshuffle.options import OBJECTIVES, TIME_LIMIT, Objective
from unshuffle.plan import Plan
from unshuffle.planning import Solved, make_plan
from unshuffle.preparing import prepared
from unshuffle.problem.building import build
from unshuffle.problem.candidates import spread
from unshuffle.problem.splitting import offer_splits
from unshuffle.rewrite.builder import Builder, Names
from unshuffle.rewrite.pruning import prune
from unshuffle.rewrite.writer import rewrite
from unshuffle.shapes.inference import infer
from unshuffle.target import ONNX

if TYPE_CHECKING:
    from unshuffle.verification import Verdict

Model = str | os.PathLike[str] | onnx.ModelProto
Inputs = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Result:
    """Unpacks as `model, plan`. Weights stay on disk until `model` is read or `save` is called."""

    plan: Plan
    # None if verification was off, or nothing changed.
    verdict: Verdict | None
    _source: files.Source = field(repr=False)
    _rewritten: ir.Model | None = field(repr=False)

    @cached_property
    def model(self) -> onnx.ModelProto:
        return self._source.to_proto(self._rewritten)

    def save(self, path: str | os.PathLike[str]) -> None:
        self._source.save(self._rewritten, path)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.model, self.plan))


def optimize(
    model: Model | files.Source,
    *,
    objective: Objective = "cost",
    dims: Mapping[str, int] | None = None,
    time_limit: float = TIME_LIMIT,
    verify: bool = True,
    inputs: Inputs | None = None,
    progress: Callable[[str], None] = lambda stage: None,
) -> Result:
    """Find the best layouts for a model and rewrite it. The model that was given is left as it is.

    Raises an UnshuffleError if the model cannot be read, or the result cannot be shown to equal it.
    """
    if objective not in OBJECTIVES:
        raise InputError(f"the objective is one of {', '.join(OBJECTIVES)}, not {objective!r}")
    if not time_limit >= 0:
        raise InputError(f"the time limit cannot be {time_limit}")
    progress("reading")
    source = model if isinstance(model, files.Source) else files.read(model)
    working = prepared(source, dims or {})
    progress("inferring shapes")
    prune(working.graph)
    graphs = []
    for scope in infer(working).walk():
        progress("assigning layouts")
        problem = build(scope)
        if problem.shuffles:
            offer_splits(problem)
            spread(problem, ONNX)
        graphs.append(Solved(problem, assign(problem, ONNX, objective, time_limit)))
        time_limit -= graphs[-1].assignment.time
    plan = make_plan(graphs, ONNX, objective)
    gaining = [graph for graph in graphs if graph.assignment.gains]
    if not gaining:
        return Result(plan, None, source, prepared(source, dims) if dims else None)
    progress("rewriting")
    names = Names(working.graph)
    for graph in gaining:
        scope = graph.problem.scope
        rewrite(
            graph.problem, graph.assignment, Builder(scope.graph, scope.opset, names, working.ir_version >= 4)
        )
    prune(working.graph)
    if not verify:
        return Result(plan, None, source, working)
    progress("verifying")
    return Result(plan, _compare(prepared(source, dims or {}), working, inputs), source, working)


def verify(original: Model, optimized: Model, *, inputs: Inputs | None = None) -> Verdict:
    """Raises MismatchError unless the two models compute the same values."""
    return _compare(prepared(files.read(original), {}), prepared(files.read(optimized), {}), inputs)


def _compare(original: ir.Model, optimized: ir.Model, inputs: Inputs | None) -> Verdict:
    # Only verification needs ONNX Runtime.
    from unshuffle.verification import compare

    return compare(original, optimized, inputs)
