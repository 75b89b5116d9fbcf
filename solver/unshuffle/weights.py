"""Weights in another layout. Nothing is read until the model is written."""

import numpy as np
import onnx_ir as ir

from unshuffle.algebra.layout import Layout, transposition
from unshuffle.algebra.size import Shape, nominal


def laid_out(tensor: ir.TensorProtocol, layout: Layout, shape: Shape) -> ir.TensorProtocol:
    dims = [nominal(extent) for extent in shape]
    split, perm = transposition(layout)

    def compute() -> ir.TensorProtocol:
        array = tensor.numpy()
        if layout.padding:
            # Repeating the edge gives nothing that an operator could not have met, such as a zero divisor.
            step, extent, padded = layout.padding
            array = np.pad(
                array.reshape(-1, extent, nominal(step)), ((0, 0), (0, padded - extent), (0, 0)), "edge"
            )
        if split:
            array = np.ascontiguousarray(array.reshape([nominal(extent) for extent in split]).transpose(perm))
        return ir.Tensor(array.reshape(dims), tensor.dtype)

    return ir.LazyTensor(compute, tensor.dtype, ir.Shape(dims))
