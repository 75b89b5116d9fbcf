"""Run each tool on a model and score what it writes."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
import runtime
import tools
import workload
from shuffles import Observation, observe


@dataclass(frozen=True)
class Score:
    shuffles: int
    shuffles_second_size: int
    bytes_moved: int
    new_opsets: tuple[str, ...] = ()
    latency: float | None = None  # Over the original's.
    run: tools.Run | None = None
    failure: str = ""


@dataclass(frozen=True)
class Result:
    name: str
    file_bytes: int
    original: Score
    scores: dict[str, Score]  # By tool.


def score(original: Observation, optimized: Observation) -> Score:
    counts = [new.charged(old) for old, new in zip(original.traffic, optimized.traffic, strict=True)]
    added = sorted(domain for domain, _ in optimized.opsets.items() - original.opsets.items())
    return Score(counts[0], counts[-1], optimized.traffic[0].bytes_moved, tuple(added))


def measure(model: Path, names: list[str], timeout: float, latency_seconds: float) -> Result:
    work = workload.load(model)
    original = observe(model, work.feeds)
    unchanged = score(original, original)

    def attempt(tool: str, folder: Path) -> Score:
        run = tools.run(tool, model, folder, timeout)
        optimized = observe(run.output, work.feeds)
        pairs = zip(original.outputs, optimized.outputs, strict=True)
        if not all(runtime.agree(old, new, work.tolerance) for old, new in pairs):
            raise tools.Failure("the outputs differ")
        latency = None
        if latency_seconds and tool != "unshuffle-verify":  # That writes the same model as unshuffle.
            latency = runtime.relative_latency(model, run.output, work.feeds[0], latency_seconds)
        return replace(score(original, optimized), latency=latency, run=run)

    scores = {}
    for tool in names:
        with tempfile.TemporaryDirectory() as folder:
            try:
                scores[tool] = attempt(tool, Path(folder))
            except Exception as error:  # ONNX Runtime's errors have no narrower base class.
                scores[tool] = replace(unchanged, failure=first_line(error))
    return Result(model.stem, size_on_disk(model), unchanged, scores)


def size_on_disk(model: Path) -> int:
    graph = onnx.load(model, load_external_data=False).graph
    locations = {e.value for w in graph.initializer for e in w.external_data if e.key == "location"}
    return sum(path.stat().st_size for path in [model, *(model.parent / name for name in locations)])


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
