"""Image operators in the layout that a target demands. Each is written as a call of a local function."""

from dataclasses import replace

from unshuffle.algebra.layout import IDENTITY, Layout, Padding, transposed
from unshuffle.algebra.size import Shape, product
from unshuffle.rules import axis, fixed
from unshuffle.rules.rule import Call, Freedom, Hints, Read, Rule, Variant
from unshuffle.shapes.site import Site, Unknown
from unshuffle.targets import ImageLayout


def stored(shape: Shape, image: ImageLayout) -> tuple[Layout, Shape]:
    """The layout and physical shape of a channels-first shape."""
    (batch, channels, *space), block = shape, image.block
    if not block:
        return transposed((batch, channels, product(space)), (0, 2, 1)), (batch, *space, channels)
    if not isinstance(channels, int):
        raise Unknown("its channels are symbolic, so they cannot be blocked")
    blocks = -(-channels // block)
    layout = transposed((batch, blocks, block, product(space)), (0, 1, 3, 2))
    padding = Padding(product(space), channels, blocks * block) if channels % block else None
    return Layout(layout.pieces, padding), (batch, blocks, *space, block)


def is_image(site: Site) -> bool:
    """Resizes and global pools also serve for other things, and then keep their usual freedom."""
    shape, result = site.shape(), site.result()
    if site.op_type == "Resize":
        # ONNX Runtime would cancel the Transposes round a cubic one, and then have no kernel for it.
        return len(shape) > 2 and shape[:2] == result[:2] and site.attribute("mode") != "cubic"
    return len(shape) > (3 if site.op_type.startswith("Global") else 2)


def in_layout(site: Site, image: ImageLayout, max_rank: int | None) -> Rule:
    if len(site.outputs) > 1:
        raise Unknown("it has more than one output")
    (source, source_shape), (result, result_shape) = stored(site.shape(), image), stored(site.result(), image)
    if image.block and len(source_shape) > (max_rank or len(source_shape)):
        raise Unknown("its blocks would be over the rank limit")
    types = (facts.dtype for facts in (site.input(0), site.outputs[0]))
    if (
        (source.padding or result.padding)
        and site.opset < 11
        and not all(t and t.is_floating_point() for t in types)
    ):
        raise Unknown("its integers cannot be padded before opset 11")
    # ONNX Runtime's optimizer overlooks a Resize's `axes`, which its own rule writes out.
    write = axis.resize(site).write if "axes" in site.node.attributes else None
    plain = write(Variant(()), Hints.none(site, None)) if write else Call({}, [])
    call = Call({**plain.inputs, 0: Read(0, source_shape)}, [result_shape], plain.attributes, image=image)
    initial = Variant(
        (source, *[IDENTITY] * (len(site.inputs) - 1), result), form=f"{image}.{site.op_type}", recipe=()
    )
    # A channel order still folds into the weights, but not across blocks.
    freedom = (
        Freedom() if image.block else replace(fixed.freedom(site), channels_last=True, form=initial.form)
    )
    return Rule(freedom, lambda variant, hints: call, initial=(initial,))
