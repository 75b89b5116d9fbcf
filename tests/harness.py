"""One check for every test graph: values, interface and shuffle count, by ONNX Runtime alone."""

import os

import numpy as np
import onnx
import onnx.parser

import unshuffle

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

onnxruntime.set_default_logger_severity(4)

SIZES = ({"N": 2, "H": 5, "W": 7}, {"N": 1, "H": 9, "W": 4})


def parse(text, opset=21, imports=""):
    """A model from ONNX text, in which inputs named w_* stand for seeded weights."""
    header = "" if "ir_version" in text else f'<ir_version: 10, opset_import: ["" : {opset}{imports}]>\n'
    model, rng = onnx.parser.parse_model(header + text), np.random.default_rng(0)
    for value in [value for value in model.graph.input if value.name.startswith("w_")]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(_draw(value, {}, rng), value.name))
        model.graph.input.remove(value)
    return model


def _draw(value, sizes, rng):
    kind = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
    shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in kind.shape.dim]
    whole = "int" in dtype.name or dtype.name == "bool"
    return np.asarray(rng.integers(0, 8, shape) if whole else rng.standard_normal(shape)).astype(dtype)


def feeds(model, sizes=SIZES):
    rng = np.random.default_rng(1)
    return [{value.name: _draw(value, each, rng) for value in model.graph.input} for each in sizes]


def session(model, optimized=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes(attribute.g)


def count(model, op_type):
    return sum(node.op_type == op_type for node in nodes(model.graph))


def assert_same(original, optimized, inputs, tolerance=1e-3, runtime_optimizes=False):
    before, after = session(original), session(optimized, runtime_optimizes)
    for feed in inputs:
        for expected, actual in zip(before.run(None, feed), after.run(None, feed), strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            expected, actual = expected.astype(np.float64), actual.astype(np.float64)
            np.testing.assert_allclose(
                actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=1)
            )


def check(model, shuffles=None, inputs=None, tolerance=1e-3, **options):
    """Optimize, and compare with the original. Returns the model and the plan."""
    model = parse(model) if isinstance(model, str) else model
    optimized, plan = unshuffle.optimize(model, **{"verify": False, **options})
    onnx.checker.check_model(optimized, full_check=True)
    assert_same(model, optimized, inputs or feeds(model), tolerance)
    assert optimized.graph.input == model.graph.input
    assert optimized.graph.output == model.graph.output
    if plan.target == "onnx":
        assert optimized.opset_import == model.opset_import
    if shuffles is not None:
        assert plan.after.shuffles == shuffles
        assert count(optimized, "Transpose") == shuffles or optimized.graph == model.graph
    if plan.objective == "cost" and plan.target in ("onnx", "onnxruntime"):
        assert plan.after.shuffles <= plan.before.shuffles and plan.after.bytes <= plan.before.bytes
    return optimized, plan
