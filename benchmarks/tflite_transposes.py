"""Count the TRANSPOSE operators in the TFLite files that onnx2tf makes of models and of our outputs.

onnx2tf pins its own ONNX and TensorFlow, so install it in a virtual environment of its own. "to_nhwc" in
NAME.json lists the channels-first images; any other input with four axes is taken to be channels-last.
"""

import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import runtime
import tools
import workload
from results import first_line
from tables import table

import unshuffle

# onnx2tf downloads this unless it lies in the working directory. It only probes layouts with it.
SAMPLES = "calibration_image_sample_data_20x128x128x3_float32.npy"
# For onnx2tf's interpreter, which has LiteRT. onnx2tf renames tensors, so shapes tell them apart.
RUN_TFLITE = """
import sys, numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType as Resolver
model = Interpreter(sys.argv[1], experimental_op_resolver_type=Resolver.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
model.allocate_tensors()
for slot, x in zip(model.get_input_details(), np.load("inputs.npz").values(), strict=True):
    orders = [x, np.moveaxis(x, 1, -1), np.moveaxis(x, -1, 1)] if x.ndim > 2 else [x]
    model.set_tensor(slot["index"], next(x for x in orders if list(x.shape) == list(slot["shape"])))
model.invoke()
outputs = [model.get_tensor(slot["index"]) for slot in model.get_output_details()]
np.savez("outputs.npz", *outputs, operators=[op["op_name"] for op in model._get_ops_details()])
"""


@dataclass(frozen=True)
class Variant:
    target: str | None = None
    inline: bool = False
    convert: bool = False


VARIANTS = {
    "original": Variant(),
    "onnx": Variant("onnx"),
    "nhwc": Variant("nhwc"),
    "nhwc-io": Variant("nhwc", convert=True),
    "nhwc-inline": Variant("nhwc", inline=True),
    "nhwc-inline-io": Variant("nhwc", inline=True, convert=True),
}


def write(model: Path, work: workload.Workload, variant: Variant, path: Path) -> None:
    if variant.target is None:
        shutil.copyfile(model, path)  # onnx2tf overwrites its input.
        return
    layouts = work.io_layout if variant.convert else []
    unshuffle.optimize(
        model, target=variant.target, io_layout=layouts, inline_functions=variant.inline, verify=False
    ).save(path)


def measure(model: Path, variant: Variant, onnx2tf: Path, keep: str, timeout: float, folder: Path) -> str:
    work = workload.load(model)
    feed = work.feeds[0]
    write(model, work, variant, folder / "model.onnx")
    np.save(folder / SAMPLES, np.random.default_rng(0).random((20, 128, 128, 3), np.float32))
    np.savez(folder / "inputs.npz", *feed.values())

    last = [name for name, x in feed.items() if x.ndim == 4 and (variant.convert or name not in work.to_nhwc)]
    options = [f"-{keep}", *last] if last and keep != "none" else []
    options += ["-rtpo", "Erf"]  # Otherwise the file needs TensorFlow's own kernels to run.
    for command in (
        [str(onnx2tf), "-i", "model.onnx", "-o", "out", "-n", *options],
        [str(onnx2tf.with_name("python")), "-c", RUN_TFLITE, "out/model_float32.tflite"],
    ):
        tools.timed(command, timeout, onnx2tf.parent, folder)

    with np.load(folder / "outputs.npz") as archive:
        outputs = dict(archive)
    count = list(outputs.pop("operators")).count("TRANSPOSE")
    # onnx2tf guesses layouts, and a wrong guess may still convert. It may also move an output's channels.
    candidates = [*outputs.values(), *(np.moveaxis(y, -1, 1) for y in outputs.values() if y.ndim > 2)]
    candidates += [np.moveaxis(y, 1, -1) for y in outputs.values() if y.ndim > 2]
    expected = runtime.start(model, runtime.one_thread(optimize=False)).run(None, feed)
    tolerance = max(work.tolerance, workload.TOLERANCE)
    same = all(any(runtime.close(y, candidate, tolerance) for candidate in candidates) for y in expected)
    return str(count) if same else f"{count}, wrong outputs"


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--onnx2tf", "command", default="onnx2tf", metavar="PATH", help="Its command.")
@click.option("--variant", "variants", type=click.Choice(list(VARIANTS)), multiple=True, help="Only these.")
@click.option(
    "--keep",
    type=click.Choice(["kat", "kt", "none"]),
    default="kat",
    help="The option of onnx2tf that names the inputs that are channels-last already.",
)
@click.option("--timeout", default=600.0, help="Seconds that onnx2tf may spend on a model.")
def main(
    models: tuple[Path, ...], command: str, variants: tuple[str, ...], keep: str, timeout: float
) -> None:
    if not (found := shutil.which(command)):
        raise click.ClickException(f"there is no command {command}; give its path with --onnx2tf")
    onnx2tf, names = Path(found).resolve(), list(variants or VARIANTS)
    rows, failures = [], []
    for model in models:
        row = [model.stem]
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    row.append(measure(model, VARIANTS[name], onnx2tf, keep, timeout, Path(folder)))
                except (tools.Failure, unshuffle.UnshuffleError) as error:
                    row.append("failed")
                    failures.append(f"- {model.stem} failed as {name}: {first_line(error)}")
            print(f"{model.stem}, {name}: {row[-1]}", file=sys.stderr)
        rows.append(row)
    print(table("TRANSPOSE operators", ["Model", *names], rows), "", *failures, sep="\n")


if __name__ == "__main__":
    main()
