"""Check that ONNX Runtime's transformers optimizer fuses attention after target onnxruntime, or need not.

Latencies are over that of the original after that optimizer. NAME.json gives the inputs, as for compare.py.
"""

import logging
import tempfile
from pathlib import Path

import click
import onnx
import runtime
import workload
from tables import table

import unshuffle

HEADER = [
    "Model",
    "Attention nodes fused in the original",
    "Attention nodes fused in ours",
    "Latency of ours",
    "Latency of ours, fused",
]


def fuse(model: Path, output: Path) -> int:
    """Run the optimizer with its defaults for BERT, and count the attention operators that it leaves."""
    from onnxruntime.transformers.optimizer import optimize_model  # Only once `runtime` has muted telemetry.

    optimize_model(str(model), model_type="bert").save_model_to_file(str(output))
    return sum(node.op_type.endswith("Attention") for node in onnx.load(output).graph.node)


def outputs(model: Path, feed: workload.Feed) -> workload.Feed:
    session = runtime.start(model, runtime.one_thread(optimize=True))
    return {y.name: array for y, array in zip(session.get_outputs(), session.run(None, feed), strict=True)}


def measure(model: Path, seconds: float, folder: Path) -> list[str]:
    work = workload.load(model)
    reference, ours, ours_fused = (folder / f"{name}.onnx" for name in ("reference", "ours", "ours_fused"))
    unshuffle.optimize(model, target="onnxruntime", verify=False).save(ours)
    counts = [fuse(model, reference), fuse(ours, ours_fused)]
    expected = [outputs(model, feed) for feed in work.feeds]

    def latency(candidate: Path) -> str:
        pairs = zip(expected, work.feeds, strict=True)
        if not all(runtime.agree(old, outputs(candidate, feed), work.tolerance) for old, feed in pairs):
            return "wrong outputs"
        return f"{runtime.relative_latency(reference, candidate, work.feeds[0], seconds):.3f}"

    return [model.stem, *map(str, counts), latency(ours), latency(ours_fused)]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--latency-seconds", default=5.0, help="For how long to time each result.")
def main(models: tuple[Path, ...], latency_seconds: float) -> None:
    logging.disable(logging.WARNING)  # The optimizer reports every pattern that does not match.
    rows = []
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(model, latency_seconds, Path(folder)))
    print(table("Attention fusion", HEADER, rows))


if __name__ == "__main__":
    main()
