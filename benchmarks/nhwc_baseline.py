"""Compare the shuffles that target nhwc leaves with those of the usual way to make a model channels-last.

That way wraps an opaque channels-last stand-in for each image operator in Transposes, and lets ONNX Runtime
cancel them. Both sides convert the tensors that NAME.json lists under "to_nhwc".
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import click
import onnx
import runtime
import workload
from onnx import helper
from results import Score, first_line, score
from shuffles import IN_KERNEL, observe
from tables import moved, shuffles, table
from tools import Failure

import unshuffle

IMAGE_OPERATORS = {
    *("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool", "LpPool"),
    *("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", "Resize"),
    *("BatchNormalization", "InstanceNormalization"),
}
STAND_INS = "baseline.nhwc"


def to_last(x: str, y: str, rank: int, doc: str | None = None) -> onnx.NodeProto:
    return helper.make_node("Transpose", [x], [y], doc_string=doc, perm=[0, *range(2, rank), 1])


def to_first(x: str, y: str, rank: int, doc: str | None = None) -> onnx.NodeProto:
    return helper.make_node("Transpose", [x], [y], doc_string=doc, perm=[0, rank - 1, *range(1, rank - 1)])


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Bodies come before their owners, so that the caller may replace the nodes of each."""
    for body in [a.g for node in graph.node for a in node.attribute if a.HasField("g")]:
        yield from graphs(body)
    yield graph


def stand_in(model: onnx.ModelProto, node: onnx.NodeProto, rank: int) -> list[onnx.NodeProto]:
    """Add a function that is the node on channels-last data, and return what replaces the node."""
    formals = [name and f"x{i}" for i, name in enumerate(node.input)]
    inner = helper.make_node(node.op_type, ["first", *formals[1:]], ["result"])
    inner.attribute.extend(node.attribute)
    body = [to_first("x0", "first", rank, IN_KERNEL), inner, to_last("result", "y", rank, IN_KERNEL)]
    opsets = [entry for entry in model.opset_import if not entry.domain]
    model.functions.append(
        helper.make_function(STAND_INS, node.name, list(filter(None, formals)), ["y"], body, opsets)
    )
    x, y = f"{node.name}/x", f"{node.name}/y"
    call = helper.make_node(node.name, [x, *filter(None, node.input[1:])], [y], domain=STAND_INS)
    return [to_last(node.input[0], x, rank), call, to_first(y, node.output[0], rank)]


def wrap_operators(model: onnx.ModelProto, folder: Path, feeds: tuple[workload.Feed, ...]) -> None:
    names = map("node{}".format, count())
    for node in (node for graph in graphs(model.graph) for node in graph.node):
        node.name = next(names)
    # Inference misses some ranks. A node that never runs has none here, and would not count either.
    ranks = {run.node: len(run.input_shapes[0]) for x in feeds for run in runtime.trace(model, folder, x)[1]}
    for graph in graphs(model.graph):
        nodes = []
        for node in graph.node:
            rank = ranks.get(node.name, 0)
            nodes += stand_in(model, node, rank) if node.op_type in IMAGE_OPERATORS and rank > 2 else [node]
        del graph.node[:]
        graph.node.extend(nodes)
    model.opset_import.append(helper.make_opsetid(STAND_INS, 1))
    model.ir_version = max(model.ir_version, 8)  # The first with local functions.


def convert_boundary(graph: onnx.GraphProto, names: tuple[str, ...]) -> None:
    inner = {name: f"{name}/nchw" for name in names}
    for node in (node for each in graphs(graph) for node in each.node):
        node.input[:] = [inner.get(name, name) for name in node.input]
        node.output[:] = [inner.get(name, name) for name in node.output]
    for value in graph.value_info:
        value.name = inner.get(value.name, value.name)
    for value in [*graph.input, *graph.output]:
        if value.name in inner:
            if dims := value.type.tensor_type.shape.dim:
                dims.append(dims.pop(1))
            if value in graph.input:
                graph.node.insert(0, to_first(value.name, inner[value.name], 4))
            else:
                graph.node.append(to_last(inner[value.name], value.name, 4))


def write_baseline(path: Path, work: workload.Workload, output: Path) -> None:
    model = onnx.load(path)
    wrap_operators(model, path.resolve().parent, work.feeds)
    convert_boundary(model.graph, work.to_nhwc)
    runtime.save_basic_level(model, output)  # The stand-ins are functions, so the result can be checked.


def write_ours(path: Path, work: workload.Workload, output: Path) -> None:
    unshuffle.optimize(path, target="nhwc", io_layout=work.io_layout, verify=False).save(output)


SIDES: dict[str, Callable[[Path, workload.Workload, Path], None]] = {
    "baseline": write_baseline,
    "unshuffle": write_ours,
}


def measure(model: Path) -> dict[str, Score | str]:
    """Each side's score, or why it has none."""
    work = workload.load(model)
    original = observe(model, work.feeds)
    found: dict[str, Score | str] = {}
    for side, write in SIDES.items():
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "nhwc.onnx")
            try:
                write(model, work, output)
                seen = observe(output, tuple(map(work.channels_last, work.feeds)), native="unshuffle.nhwc")
                pairs = zip(map(work.channels_last, original.outputs), seen.outputs, strict=True)
                if not all(runtime.agree(old, new, work.tolerance) for old, new in pairs):
                    raise Failure("the outputs differ")
                found[side] = score(original, seen)
            except Exception as error:  # ONNX Runtime's errors have no narrower base class.
                found[side] = first_line(error)
    return found


def render(results: dict[str, dict[str, Score | str]]) -> str:
    figures = {"Shuffles": shuffles, "Moved (MB)": moved}
    rows, notes, paired = [], [], []
    for name, found in results.items():
        cells = ["failed" if isinstance(s, str) else f([s]) for f in figures.values() for s in found.values()]
        rows.append([name, *cells])
        notes += [f"- {name} is left out, as {k} failed: {s}" for k, s in found.items() if isinstance(s, str)]
        if len(scores := [s for s in found.values() if isinstance(s, Score)]) == len(SIDES):
            paired.append(scores)
    totals = [f([row[i] for row in paired]) for f in figures.values() for i in range(len(SIDES))]
    rows.append([f"**All {len(paired)} with both**", *totals])
    header = ["Model", *(f"{title}, {side}" for title in figures for side in SIDES)]
    return "\n".join([table("Channels-last", header, rows), "", *notes]).strip()


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", "patterns", metavar="GLOB", multiple=True, help="Only models with such names.")
def main(folder: Path, patterns: tuple[str, ...]) -> None:
    models = workload.find(folder, patterns)
    if not models:
        raise click.ClickException(f"found no model in {folder}")
    results = {}
    for number, model in enumerate(models, 1):
        print(f"[{number}/{len(models)}] {model.stem}", file=sys.stderr)
        results[model.stem] = measure(model)
    print(render(results))


if __name__ == "__main__":
    main()
