"""Which rule describes which operator."""

from collections.abc import Callable

import onnx_ir as ir

from unshuffle.algebra.layout import Layout
from unshuffle.rules import axis, einsum, fixed, pointwise, products, reduction
from unshuffle.rules.rule import Rule
from unshuffle.rules.views import VIEWS
from unshuffle.shapes import parameters
from unshuffle.shapes.signatures import objection
from unshuffle.shapes.site import Facts, Site, Unknown

RULES: dict[str, Callable[[Site], Rule]] = {
    **dict.fromkeys(pointwise.POINTWISE, pointwise.pointwise),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), pointwise.quantization),
    **dict.fromkeys(("TopK", "LpNormalization"), axis.single_axis),
    **dict.fromkeys(("GatherElements", "ScatterElements"), axis.elements),
    **dict.fromkeys(("CumSum", "CumProd"), axis.cumulative),
    **dict.fromkeys(("Resize", "Upsample"), axis.resize),
    **dict.fromkeys((*parameters.REDUCTIONS, "ArgMax", "ArgMin"), reduction.reduction),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), reduction.reduction),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), reduction.softmax),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), reduction.layer_normalization),
    **dict.fromkeys(("ConvTranspose", "ConvInteger", "QLinearConv"), fixed.convolution),
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool", "GlobalLpPool"), fixed.pool),
    **dict.fromkeys(("InstanceNormalization", "GroupNormalization"), fixed.instance_normalization),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), fixed.recurrent),
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul"), products.matmul),
    "BatchNormalization": pointwise.batch_normalization,
    "Concat": axis.concat,
    "Conv": products.convolution,
    "Einsum": einsum.einsum,
    "Expand": axis.expand,
    "Gather": axis.gather,
    "Gemm": products.gemm,
    "OneHot": axis.one_hot,
    "Pad": axis.pad,
    "Slice": axis.slice_,
    "Split": axis.split,
    "Tile": axis.tile,
}

# The types that Transpose and Reshape take in every opset, and that runtimes have kernels for.
_MOVABLE = frozenset(
    [ir.DataType[name] for name in ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "BOOL")]
    + [ir.DataType[f"{sign}INT{bits}"] for sign in ("", "U") for bits in (8, 16, 32, 64)]
)


def is_movable(facts: Facts) -> bool:
    """Constants of other types, such as int4 weights, are still reordered, but offline."""
    return facts.dtype is None or facts.dtype in _MOVABLE


def view_of(site: Site) -> Layout | None:
    """The layout of the first input in which its memory is the output. Raises Unknown if it is unclear."""
    if site.op_type not in VIEWS:
        return None
    _check(site)
    return VIEWS[site.op_type](site)


def rule_of(site: Site) -> Rule:
    """Raises Unknown, with the reason, if the node has to stay as it is."""
    _check(site)
    if site.op_type not in RULES:
        raise Unknown("no rule describes this operator")
    return RULES[site.op_type](site)


def _check(site: Site) -> None:
    if reason := objection(site):
        raise Unknown(reason)
    for facts in (site.input(0), *site.outputs):
        if facts.shape is not None and 0 in facts.shape:
            raise Unknown("an operand is empty")
    for facts in (*filter(None, site.inputs), *site.outputs):
        if facts.stored is None and not is_movable(facts):
            raise Unknown(f"runtimes cannot move {facts.dtype} tensors")
