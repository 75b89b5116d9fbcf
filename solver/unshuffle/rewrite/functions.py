"""Model-local functions that run a standard operator on images in another layout.

The file runs anywhere, and a back end that has a kernel for that layout can match the call instead.
"""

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


def wrapper(model: ir.Model, site: Site, image: ImageLayout) -> str:
    """The qualified name of the function for this node, which is added to the model if it is new."""
    domain, name = f"unshuffle.{str(image).lower()}", f"{site.op_type}{len(site.shape()) - 2}d"
    if image.block:
        name += f"_{site.shape()[1]}_{site.result()[1]}"
    if (domain, name, "") not in model.functions:
        model.functions[domain, name, ""] = _function(domain, name, site, image)
        model.opset_imports[domain] = 1
    return f"{domain}.{name}"


def _function(domain: str, name: str, site: Site, image: ImageLayout) -> ir.Function:
    schema, symbols = onnx.defs.get_schema(site.op_type, site.opset), Symbols()
    inputs = [ir.Value(name=formal.name) for formal in schema.inputs]
    graph = ir.Graph(inputs, [], nodes=[], opset_imports={"": site.opset}, name=name)
    builder = Builder(graph, site.opset, Names(graph), initializers=False)
    sizes = SizeWriter(builder)
    mover = Mover(builder, sizes)

    def general(shape: Shape) -> Shape:
        """Only blocks depend on a size."""
        return tuple(
            extent if axis == 1 and image.block else symbols.fresh() for axis, extent in enumerate(shape)
        )

    def convert(value: ir.Value, logical: Shape, inwards: bool) -> ir.Value:
        sides = [stored(logical, image), (IDENTITY, logical)]
        (source, have), (layout, want) = sides if inwards else sides[::-1]
        sizes.offer(value, Facts(shape=have))
        moved = mover.relayout(Tensor(value, have, None), source, layout, want)
        return mover.move(moved, IDENTITY, want).value

    formals = {
        key: ir.AttributeType(kind) for key, kind in sorted(attribute_types(site.op_type, site.opset).items())
    }
    references = {key: ir.RefAttr(key, key, kind) for key, kind in formals.items()}
    first = convert(inputs[0], general(site.shape()), inwards=True)
    result = builder.node(site.op_type, [first, *inputs[1:]], [builder.value("result")], references).outputs[
        0
    ]
    graph.outputs.append(convert(result, general(site.result()), inwards=False))
    graph.extend(builder.nodes)
    attributes = [ir.Attr(key, kind, None) for key, kind in formals.items()]
    return ir.Function(domain, name, graph=graph, attributes=attributes)
