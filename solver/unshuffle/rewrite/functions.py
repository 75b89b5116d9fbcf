"""A standard operator on images in another layout: in place, or as a model-local function.

With a function the file runs anywhere, and a back end that has a kernel for that layout can match the call.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from unshuffle.algebra.layout import IDENTITY
from unshuffle.algebra.size import Shape
from unshuffle.rewrite.builder import Builder, Names, Tensor
from unshuffle.rewrite.movement import Mover
from unshuffle.rewrite.sizes import SizeWriter
from unshuffle.rules.images import stored
from unshuffle.shapes.signatures import attribute_types
from unshuffle.shapes.site import Facts, Site
from unshuffle.shapes.symbols import Symbols
from unshuffle.targets import ImageLayout


def wrapped(
    mover: Mover,
    site: Site,
    image: ImageLayout,
    inputs: Sequence[ir.Value | None],
    attributes: Mapping[str, Any],
) -> tuple[ir.Node, ir.Value]:
    """The standard node between two shuffles, and the result of the second."""
    builder, source, result = mover.builder, site.shape(), site.result()
    assert inputs[0] is not None
    layout, shape = stored(source, image)
    first = mover.relayout(Tensor(inputs[0], shape, site.input(0).dtype), layout, IDENTITY, source)
    first = mover.move(first, IDENTITY, source)
    made = Tensor(
        builder.value(f"{site.name}/plain", result, site.outputs[0].dtype), result, site.outputs[0].dtype
    )
    node = builder.node(site.op_type, [first.value, *inputs[1:]], [made.value], attributes)
    mover.sizes.offer(made.value, Facts(shape=result))
    layout, shape = stored(result, image)
    return node, mover.move(mover.relayout(made, IDENTITY, layout, shape), IDENTITY, shape).value


def wrapper(model: ir.Model, site: Site, image: ImageLayout, names: Names) -> str:
    """The qualified name of the function for this node, which is added to the model if it is new."""
    domain, name = f"unshuffle.{str(image).lower()}", f"{site.op_type}{len(site.shape()) - 2}d"
    if image.block:
        name += f"_{site.shape()[1]}_{site.result()[1]}"
    if (domain, name, "") not in model.functions:
        model.functions[domain, name, ""] = _function(domain, name, site, image, names.prefix(name))
    return f"{domain}.{name}"


def _function(domain: str, name: str, site: Site, image: ImageLayout, prefix: str) -> ir.Function:
    symbols = Symbols()

    def general(shape: Shape) -> Facts:
        """Only blocks depend on a size."""
        return Facts(
            shape=tuple(e if axis == 1 and image.block else symbols.fresh() for axis, e in enumerate(shape))
        )

    inputs = [ir.Value(name=formal.name) for formal in onnx.defs.get_schema(site.op_type, site.opset).inputs]
    graph = ir.Graph(inputs, [], nodes=[], opset_imports={"": site.opset}, name=name)
    builder = Builder(graph, site.opset, Names(graph), initializers=False)
    mover = Mover(builder, SizeWriter(builder))
    formal = Site(site.node, site.opset, [general(site.shape())], [general(site.result())])
    mover.sizes.offer(inputs[0], Facts(shape=stored(formal.shape(), image)[1]))
    kinds = {
        key: ir.AttributeType(kind) for key, kind in sorted(attribute_types(site.op_type, site.opset).items())
    }
    references = {key: ir.RefAttr(key, key, kind) for key, kind in kinds.items()}
    graph.outputs.append(wrapped(mover, formal, image, inputs, references)[1])
    # Once inlined, these must not pass for values of the original.
    for index, node in enumerate(builder.nodes):
        node.name = node.outputs[0].name = f"{prefix}{index}"
    graph.extend(builder.nodes)
    return ir.Function(
        domain, name, graph=graph, attributes=[ir.Attr(key, kind, None) for key, kind in kinds.items()]
    )
