"""The `unshuffle` command. It imports the library only once a command runs."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unshuffle.errors import InputError, MismatchError, UnshuffleError, UnverifiableError
from unshuffle.options import OBJECTIVES, TIME_LIMIT

if TYPE_CHECKING:
    from unshuffle.api import Inputs

# Click takes 2 for a wrong command line.
EXIT_CODES = {InputError: 1, MismatchError: 3, UnverifiableError: 4}
EXIT_WORSE = 5

_PATH = click.Path(path_type=Path, readable=False)
_inputs_option = click.option(
    "--inputs", type=_PATH, metavar="FILE.npz", help="Arrays to verify with, named after the model's inputs."
)


def _dims(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, int]:
    dims: dict[str, int] = {}
    for text in given:
        name, _, size = text.rpartition("=")
        if not name or not size.isdecimal():
            raise click.BadParameter(f"{text!r} is not NAME=N")
        if dims.setdefault(name, int(size)) != int(size):
            raise click.BadParameter(f"{name!r} is given two sizes")
    return dims


def _planning(command: Callable[..., None]) -> Callable[..., None]:
    """The options that decide a plan. They go to the library as they are."""
    options = [
        click.option("--target", default="onnx", metavar="NAME|FILE", help="See `unshuffle targets`."),
        click.option(
            "--objective",
            type=click.Choice(OBJECTIVES),
            default="cost",
            help="cost weighs each shuffle against slower variants; count and bytes take the least of those.",
        ),
        click.option(
            "--dim", "dims", multiple=True, callback=_dims, metavar="NAME=N", help="Pin a symbolic size."
        ),
        click.option(
            "--io-layout",
            multiple=True,
            metavar="[NAME=]LAYOUT",
            help="Convert all images to nhwc or nchw; one tensor also to an order like 0,2,3,1, or free.",
        ),
        click.option(
            "--time-limit",
            type=click.FloatRange(min=0),
            default=TIME_LIMIT,
            metavar="SECONDS",
            help="In the solver's deterministic time, so that results repeat.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="unshuffle")
def cli() -> None:
    """Remove Transposes from ONNX models."""


@cli.command()
@click.argument("model", type=_PATH)
@click.option(
    "-o", "--output", type=_PATH, metavar="OUT.onnx", help="Write the model. It may be MODEL itself."
)
@click.option("--report", type=_PATH, metavar="PLAN.json", help="Write the plan as JSON.")
@click.option("--ir", type=_PATH, metavar="OUT.mlir", help="Write the plan as MLIR.")
@_planning
@click.option(
    "--inline-functions", is_flag=True, help="Write a target's layouts with standard operators alone."
)
@click.option(
    "--max-shuffles", type=click.IntRange(min=0), metavar="N", help=f"Exit with {EXIT_WORSE} if more stay."
)
@click.option(
    "--baseline",
    type=_PATH,
    metavar="PLAN.json",
    help=f"Exit with {EXIT_WORSE} if more shuffles or bytes stay than in this plan.",
)
@click.option("--verify/--no-verify", default=True, help="Compare with the original in ONNX Runtime first.")
@_inputs_option
def optimize(
    model: Path,
    output: Path | None,
    report: Path | None,
    ir: Path | None,
    target: str,
    max_shuffles: int | None,
    baseline: Path | None,
    inputs: Path | None,
    **options: Any,
) -> None:
    """Write MODEL with the fewest shuffles."""
    if not (output or report or ir):
        raise click.UsageError("Say what to write: -o, --report or --ir.")
    with _working() as progress:
        from unshuffle import api, files, summary
        from unshuffle.plan import Plan
        from unshuffle.targets import find_target

        earlier, found, source = baseline and Plan.load(baseline), find_target(target), files.read(model)
        if output:
            api.require_onnx(found)
            source.check_output(output)
        read = [*filter(None, [inputs]), *filter(Path.is_file, [Path(target)])]
        # A report may replace its baseline, and a model its original.
        for path, others in (
            (output, [baseline]),
            (report, [*source.files, output, ir]),
            (ir, [*source.files, output, baseline]),
        ):
            if path:
                files.check_distinct(path, (*read, *filter(None, others)))
        result = api.optimize(source, target=found, inputs=_arrays(inputs), progress=progress, **options)
        failure = summary.regressions(result.plan, max_shuffles, earlier or None)
        progress("writing")
        # A failed build leaves no model for the next to take as up to date, and keeps its baseline.
        if output and not failure:
            result.save(output)
        if report and not (failure and baseline and report.resolve() == baseline.resolve()):
            files.write_atomically(report, result.plan.to_json().encode())
        if ir:
            files.write_atomically(ir, result.mlir.encode())
    if failure:
        click.echo(failure, err=True)
        sys.exit(EXIT_WORSE)
    click.echo(summary.summary(result))


@cli.command()
@click.argument("model", type=_PATH)
@_planning
def explain(model: Path, **options: Any) -> None:
    """Say why each shuffle in MODEL stays, and what would remove it."""
    with _working() as progress:
        from unshuffle import api

        explanation = api.explain(model, progress=progress, **options)
    click.echo(str(explanation))


@cli.command()
def targets() -> None:
    """List the built-in targets."""
    from unshuffle.targets import BUILTIN

    for target in BUILTIN.values():
        click.echo(f"{target.name:<13}{target.description}")


@cli.command()
@click.argument("original", type=_PATH)
@click.argument("optimized", type=_PATH)
@_inputs_option
def verify(original: Path, optimized: Path, inputs: Path | None) -> None:
    """Check that OPTIMIZED computes what ORIGINAL does."""
    with _working() as progress:
        from unshuffle import api

        progress("verifying")
        verdict = api.verify(original, optimized, inputs=_arrays(inputs))
    click.echo(f"same: {verdict}")


def _arrays(path: Path | None) -> Inputs | None:
    from zipfile import BadZipFile

    import numpy as np

    try:
        if path is None:
            return None
        with path.open("rb") as file:
            return dict(np.lib.npyio.NpzFile(file))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (BadZipFile, ValueError) as error:
        raise InputError(f"{path} does not hold arrays as numpy.savez writes them: {error}") from error


@contextmanager
def _working() -> Iterator[Callable[[str], None]]:
    """Shows the stage on a terminal, and turns the library's errors into one line and an exit code."""

    def show(text: str) -> None:
        if sys.stderr.isatty():
            click.echo(f"\r\x1b[K{text}", nl=False, err=True)

    show("reading…")
    try:
        yield lambda stage: show(f"{stage}…")
    except UnshuffleError as error:
        failure = click.ClickException(str(error))
        failure.exit_code = EXIT_CODES[type(error)]  # type: ignore[misc]
        raise failure from error
    finally:
        show("")


def main() -> None:
    # Nearly all that one run allocates lives to its end, so collecting would only rescan it.
    gc.disable()
    try:
        cli()
    finally:
        gc.freeze()
