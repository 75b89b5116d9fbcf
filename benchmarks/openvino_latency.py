"""Optimize a folder of models, time each before and after in OpenVINO, and print a Markdown table.

Models run on one CPU thread in f32, on the inputs that compare.py uses. The openvino package brings
openvino-telemetry, which reports usage over the network, so install it with `pip install --no-deps openvino`.
"""

import filecmp
import statistics
import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import click
import workload
from runtime import time_in_turns

import unshuffle

SETTINGS = {
    "INFERENCE_NUM_THREADS": 1,
    "NUM_STREAMS": 1,
    "INFERENCE_PRECISION_HINT": "f32",
    "ENABLE_CPU_PINNING": False,
}


def start(model: Path, feed: workload.Feed) -> Callable[[], object]:
    """Raises RuntimeError if OpenVINO cannot compile or run the model."""
    import openvino  # Only once it is known to have no telemetry, which starts on import.

    request = openvino.Core().compile_model(model, "CPU", SETTINGS).create_infer_request()
    request.infer(feed)
    return lambda: request.infer(feed)


def reason(error: Exception) -> str:
    """OpenVINO's messages begin with places in its source."""
    lines = (line.strip() for line in str(error).splitlines() if " src/" not in line)
    return " ".join(filter(None, lines))[:300]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seconds", default=2.0, help="For how long to time each model.")
def main(folder: Path, seconds: float) -> None:
    if find_spec("openvino_telemetry"):
        raise click.ClickException("OpenVINO would report usage: run `pip uninstall openvino-telemetry`")
    if not find_spec("openvino"):
        raise click.ClickException("OpenVINO is missing: run `pip install --no-deps openvino`")
    ratios: dict[str, float] = {}
    rows, notes, failed = [], [], False
    models = sorted(folder.glob("*.onnx"))
    for number, model in enumerate(models, 1):
        print(f"[{number}/{len(models)}] {model.stem}", file=sys.stderr)
        try:
            feed = workload.load(model).feeds[0]
            before = start(model, feed)
        except Exception as error:  # A file that is no model fails in protobuf, before OpenVINO sees it.
            notes.append(f"Left out {model.stem}, which OpenVINO cannot run as it is: {reason(error)}")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            optimized = Path(scratch, model.name)
            try:
                unshuffle.optimize(model, verify=False).save(optimized)
                same = filecmp.cmp(model, optimized, shallow=False)
                ratios[model.stem] = 1.0 if same else time_in_turns(before, start(optimized, feed), seconds)
            except (RuntimeError, unshuffle.UnshuffleError) as error:
                notes.append(f"**Failed** on {model.stem}, which runs as it is: {reason(error)}")
                failed = True
                continue
        rows.append(f"| {model.stem} | {ratios[model.stem]:.3f}{' (unchanged)' if same else ''} |")
    if ratios:
        worst = max(ratios, key=ratios.__getitem__)
        print("| Model | Time after / before |", "|---|---|", *rows, sep="\n")
        print(f"| **Geometric mean of {len(ratios)}** | {statistics.geometric_mean(ratios.values()):.3f} |")
        print(f"| **Worst** ({worst}) | {ratios[worst]:.3f} |")
    for note in notes:
        print(f"\n{note}")
    if not ratios:
        raise click.ClickException(f"no model in {folder} could be measured")
    sys.exit(failed)


if __name__ == "__main__":
    main()
