"""Compare unshuffle with other ONNX optimizers on a folder of models, and print Markdown tables.

NAME.json beside NAME.onnx may give "inputs" and "inputs_alt" (a second size), each of which maps an input's
name to its "shape", its "dtype" and either "low" and "high" or a "value"; and a "tolerance", relative to each
output's spread. Without it, inputs follow the declared shapes. The "benchmark" extra installs the peers.
"""

import sys
from pathlib import Path

import click
from results import first_line, measure
from tables import render
from tools import COMMANDS
from workload import find


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--tool", "tools", type=click.Choice(list(COMMANDS)), multiple=True, help="Only these tools.")
@click.option("--model", "patterns", metavar="GLOB", multiple=True, help="Only models with such names.")
@click.option("--latency/--no-latency", default=True, help="Time each result in ONNX Runtime.")
@click.option("--latency-seconds", default=2.0, help="For how long to time each result.")
@click.option("--timeout", default=600.0, help="Seconds that a tool may spend on a model.")
def main(
    folder: Path,
    tools: tuple[str, ...],
    patterns: tuple[str, ...],
    latency: bool,
    latency_seconds: float,
    timeout: float,
) -> None:
    models = find(folder, patterns)
    results = []
    for number, model in enumerate(models, 1):
        print(f"[{number}/{len(models)}] {model.stem}", file=sys.stderr)
        try:
            results.append(measure(model, list(tools or COMMANDS), timeout, latency_seconds * latency))
        except Exception as error:  # ONNX Runtime's errors have no narrower base class.
            print(f"Left out {model.stem}, which does not run as it is: {first_line(error)}\n")
    if not results:
        raise click.ClickException(f"no model in {folder} could be measured")
    print(render(results))


if __name__ == "__main__":
    main()
