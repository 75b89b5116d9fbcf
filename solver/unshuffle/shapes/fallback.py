"""Facts for the nodes that have no shape function here: ONNX's inference, then what the model declares."""

import numpy as np
import onnx
import onnx_ir as ir

from unshuffle.algebra.size import Size, nominal
from unshuffle.shapes.site import Facts, Site
from unshuffle.shapes.symbols import NOMINAL, Symbols


def inferred(site: Site, symbols: Symbols) -> list[Facts]:
    node, named = site.node, dict[str, Size]()
    types = _ask_onnx(site, named)
    results = []
    for index, value in enumerate(node.outputs):
        found = types.get(f"y{index}", onnx.TypeProto()).tensor_type
        facts = declared(value, symbols) if not found.elem_type else Facts(ir.DataType(found.elem_type))
        if found.HasField("shape"):
            dims, like = found.shape.dim, site.input(0).shape if site.has(0) else None
            # The best guess at an unknown extent is the input's.
            guesses = map(nominal, like) if like and len(like) == len(dims) else [NOMINAL] * len(dims)
            shape = (
                dim.dim_value
                if dim.HasField("dim_value")
                else named.get(dim.dim_param) or symbols.fresh(guess)
                for dim, guess in zip(dims, guesses, strict=True)
            )
            facts = facts._replace(shape=tuple(shape))
        results.append(facts)
    return results


def declared(value: ir.Value, symbols: Symbols) -> Facts:
    """A stored shape may be stale, so it gives the rank and nominal sizes, and no more."""
    if not isinstance(value.type, ir.TensorType):
        return Facts()
    if value.shape is None:
        return Facts(value.dtype)
    guesses = (dim if isinstance(dim, int) and dim > 0 else NOMINAL for dim in value.shape)
    return Facts(value.dtype, tuple(map(symbols.fresh, guesses)))


def _ask_onnx(site: Site, named: dict[str, Size]) -> dict[str, onnx.TypeProto]:
    node = site.node
    # ONNX overlooks that an Einsum broadcasts.
    if node.domain or node.op_type == "Einsum" or not onnx.defs.has(node.op_type, site.opset):
        return {}
    types, data = {}, {}
    for index, facts in enumerate(site.inputs):
        if facts is None:
            continue
        if facts.dtype is None:
            return {}
        named.update({f"s{hash(extent)}": extent for extent in facts.shape or ()})
        dims = [extent if isinstance(extent, int) else f"s{hash(extent)}" for extent in facts.shape or ()]
        types[f"x{index}"] = onnx.helper.make_tensor_type_proto(
            facts.dtype, None if facts.shape is None else dims
        )
        if facts.contents is not None and all(isinstance(size, int) for size in facts.contents.flat):
            data[f"x{index}"] = onnx.numpy_helper.from_array(np.array(facts.contents, facts.dtype.numpy()))
    proto = onnx.NodeProto(
        op_type=node.op_type,
        input=["" if facts is None else f"x{index}" for index, facts in enumerate(site.inputs)],
        output=[f"y{index}" for index in range(len(node.outputs))],
        attribute=[ir.serde.serialize_attribute(attribute) for attribute in node.attributes.values()],
    )
    schema, imports = (
        onnx.defs.get_schema(node.op_type, site.opset),
        [onnx.helper.make_opsetid("", site.opset)],
    )
    try:
        return onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=imports)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return {}
