"""What each family of rules gains, and what it leaves alone."""

import numpy as np
import onnx
import pytest

import unshuffle
from harness import check, count, feeds, nodes, onnxruntime, parse
from unshuffle.rules.table import PRODUCTS, RULES
from unshuffle.rules.views import VIEWS
from unshuffle.shapes.operators import SHAPES
from unshuffle.shapes.signatures import CONTRIB_SIGNATURES, NEWEST_OPSET, OLDEST_OPSET, SIGNATURES


def between_transposes(body, result="2,3,4,5", more=""):
    return f"""g (float[2,3,4,5] x {more}) => (float[{result}] y) {{
        a = Transpose<perm=[0,2,3,1]>(x)  {body}  y = Transpose<perm=[0,3,1,2]>(b) }}"""


def test_every_operator_with_a_rule_has_a_signature():
    assert {*RULES, *PRODUCTS, *VIEWS, *SHAPES} == {*SIGNATURES, *CONTRIB_SIGNATURES}


@pytest.mark.parametrize("op_type", SIGNATURES)
def test_signatures_are_those_of_onnx(op_type):
    """A new input or attribute in ONNX fails here until a rule has been taught it."""
    opsets = range(OLDEST_OPSET, min(NEWEST_OPSET, onnx.defs.onnx_opset_version()) + 1)
    schemas = [onnx.defs.get_schema(op_type, opset) for opset in opsets if onnx.defs.has(op_type, opset)]
    inputs, attributes = SIGNATURES[op_type]
    assert set(attributes.split()) == {name for schema in schemas for name in schema.attributes}
    assert min(inputs, 99) == min(max(schema.max_input for schema in schemas), 99)


def test_contrib_signatures_are_those_of_onnx_runtime():
    schemas = onnxruntime.capi._pybind_state.get_all_operator_schema()
    found = {f"{s.domain}.{s.name}".lstrip("."): (len(s.inputs), set(s.attributes)) for s in schemas}
    for op_type, (inputs, attributes) in CONTRIB_SIGNATURES.items():
        assert found[op_type] == (inputs, set(attributes.split()))


def test_the_newest_opset_has_been_studied():
    assert onnx.defs.onnx_opset_version() <= NEWEST_OPSET


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("b = Relu<axis=1>(a)", "attribute axis"),
        ("b = Relu(a, a)", "input 1"),
        ("b = LRN<size=3>(a)", "no rule"),
        ("b = vendor.Relu(a)", "custom"),
        ("b = vendor.Transpose<perm=[0,2,1,3]>(a)", "custom"),
    ],
)
def test_what_is_unknown_is_pinned(body, reason):
    model = parse(between_transposes(body), imports=', "vendor": 1')
    optimized, plan = unshuffle.optimize(model, verify=False)
    assert optimized == model and plan.after.shuffles == 2
    assert reason in plan.pinned[0].pinned


@pytest.mark.parametrize("opset", [9, 11, 13, 18, 21, 27])
def test_opsets(opset):
    check(
        parse(
            between_transposes(
                "m = ReduceMax(a)  s = Sub(a, m)  b = Concat<axis=-1>(s, a)", "2,6,4,5"
            ).replace("-1", "3"),
            opset,
        ),
        0,
    )


@pytest.mark.parametrize("dtype", ["float16", "double", "int8", "int64", "bool"])
def test_types(dtype):
    check(between_transposes("b = Concat<axis=1>(a, a)", "2,3,8,5").replace("float", dtype), 0)


def test_bfloat16():
    text = """g (float[2,3,4,5] x, bfloat16[2,4,5,3] w_a) => (float[2,6,4,5] y) {
        h = Cast<to=16>(x)  a = Transpose<perm=[0,2,3,1]>(h)  c = Concat<axis=3>(a, w_a)
        b = Transpose<perm=[0,3,1,2]>(c)  y = Cast<to=1>(b) }"""
    check(text, 0, verify=True)


ATTENTION = """g (float[{b},{s},32] x, float[32,96] w_qkv, float[96] w_bias) => (float[{b},2,{s},16] y)
<int64[5] heads = {{0,0,3,2,16}}, int64 i0 = {{0}}, int64 i1 = {{1}}, int64 i2 = {{2}}, float small = {{0.01}}> {{
    p = MatMul(x, w_qkv)  biased = Add(p, w_bias)  r = Reshape(biased, heads)
    t = Transpose<perm=[2,0,3,1,4]>(r)  q = Gather(t, i0)  k = Gather(t, i1)  v = Gather(t, i2)
    kt = Transpose<perm=[0,1,3,2]>(k)  scores = MatMul(q, kt)  scaled = Mul(scores, small)
    weights = Softmax(scaled)  y = MatMul(weights, v) }}"""


def test_a_fused_projection_is_split():
    optimized, plan = check(ATTENTION.format(b=1, s=32), 0, verify=True)
    assert plan.split == ["p"] and count(optimized, "Gather") == 0


def test_attention_with_a_symbolic_batch_keeps_one_shuffle_that_a_batch_of_1_hides():
    _, plan = check(ATTENTION.format(b="N", s="H"), 1, verify=True)
    assert plan.after.shuffles_at_nominal == 0


def test_a_linear_layer_between_convolutions_needs_no_shuffle():
    optimized, _ = check(
        """g (float[2,16,4,4] x, float[16,32] w_a, float[32] w_b, float[4,32,3,3] w_c) => (float[2,4,2,2] y) {
        a = Transpose<perm=[0,2,3,1]>(x)  m = MatMul(a, w_a)  b = Add(m, w_b)
        c = Transpose<perm=[0,3,1,2]>(b)  y = Conv(c, w_c) }""",
        0,
    )
    assert count(optimized, "Conv") == 2


def test_a_pointwise_convolution_becomes_a_product():
    optimized, _ = check(
        """g (float[N,H,W,8] x, float[6,8,1,1] w_a, float[6] w_b) => (float[N,H,W,6] y) {
        a = Transpose<perm=[0,3,1,2]>(x)  b = Conv(a, w_a, w_b)  y = Transpose<perm=[0,2,3,1]>(b) }""",
        0,
    )
    assert count(optimized, "Conv") == 0


def test_a_slice_needs_only_the_outer_part_of_its_axis():
    check(
        """g (float[1,8,5,5] x, float[3,4,3,3] w_a) => (float[1,3,3,3] y)
        <int64[5] s = {1,2,4,5,5}, int64[4] u = {1,8,5,5}, int64[1] one = {1}, int64[1] a = {4}, int64[1] b = {8}> {
        r = Reshape(x, s)  t = Transpose<perm=[0,2,1,3,4]>(r)  c = Reshape(t, u)
        half = Slice(c, a, b, one)  y = Conv(half, w_a) }""",
        0,
    )


def test_a_grouped_convolution_folds_no_order_across_its_groups():
    check(
        """g (float[1,8,5,5] x, float[4,4,3,3] w_a) => (float[1,4,3,3] y)
        <int64[5] s = {1,2,4,5,5}, int64[4] u = {1,8,5,5}> {
        r = Reshape(x, s)  t = Transpose<perm=[0,2,1,3,4]>(r)  c = Reshape(t, u)  y = Conv<group=2>(c, w_a) }""",
        1,
    )


def test_softmax_never_hides_a_shuffle():
    check(between_transposes("b = Softmax(a)"), 2, objective="count")


def test_an_embedding_is_not_gathered_element_by_element():
    text = """g (int64[2,128] i, float[8,192] w_a) => (float[192,2,128] y) {
        e = Gather(w_a, i)  y = Transpose<perm=[2,0,1]>(e) }"""
    check(text, 1)


def test_twins_share_a_shuffle():
    optimized, _ = check(
        """g (float[4,5,6] x) => (float[4,6,5] y) {
        a = Softmax(x)  b = Softmax(x)  p = Transpose<perm=[0,2,1]>(a)  q = Transpose<perm=[0,2,1]>(b)
        m = Softmax(p)  n = LogSoftmax(q)  y = Add(m, n) }""",
        1,
    )
    assert count(optimized, "Softmax") == 2


def test_random_nodes_are_no_twins():
    model = parse("""g (float[4,5] x) => (float[4,5] y) {
        a = RandomUniformLike(x)  b = RandomUniformLike(x)  p = Transpose(a)  q = Transpose(b)
        d = Sub(p, q)  y = Transpose(d) }""")
    optimized, plan = unshuffle.optimize(model)
    assert plan.after.shuffles == 0 and count(optimized, "RandomUniformLike") == 2


def test_quantized_units_stay_whole():
    optimized, _ = check(
        """g (int8[2,3,4,5] x, int8[3] w_b) => (int8[2,4,5,3] y)
        <float s = {0.1}, int8 z = {0}, float[3] scales = {0.1,0.2,0.3}> {
        d = DequantizeLinear(x, s, z)  t = Transpose<perm=[0,2,3,1]>(d)
        bias = DequantizeLinear<axis=0>(w_b, scales)  a = Add(t, bias)  r = Relu(a)  y = QuantizeLinear(r, s, z) }""",
        1,
        verify=True,
    )
    producer = {output: node.op_type for node in nodes(optimized.graph) for output in node.output}
    sources = {node.op_type: [producer.get(name) for name in node.input] for node in nodes(optimized.graph)}
    assert sources["Add"] == ["DequantizeLinear"] * 2
    assert sources["Relu"] == ["Add"] and sources["QuantizeLinear"][0] == "Relu"


def test_dynamic_quantization():
    text = """g (float[2,5,8] x, int8[8,4] w_a) => (float[2,5,4] y) {
        t = Transpose<perm=[1,0,2]>(x)  q, s, z = DynamicQuantizeLinear(t)  m = MatMulInteger(q, w_a, z)
        f = Cast<to=1>(m)  r = Mul(f, s)  y = Transpose<perm=[1,0,2]>(r) }"""
    check(text, 0, verify=True)


def test_int4_weights_are_reordered_with_their_scales():
    text = """g (float[2,4,5,3] x, int4[60,6] w_a, float[6] w_s) => (float[2,6] y) {
        t = Transpose<perm=[0,3,1,2]>(x)  f = Flatten(t)  d = DequantizeLinear<axis=1>(w_a, w_s)  y = MatMul(f, d) }"""
    optimized, _ = check(text, 0, verify=True)
    assert onnx.TensorProto.INT4 in [tensor.data_type for tensor in optimized.graph.initializer]


def test_a_plan_does_not_depend_on_the_weights():
    model = parse(ATTENTION.format(b=1, s=32))
    before = unshuffle.optimize(model, verify=False).plan
    for tensor in model.graph.initializer:
        if tensor.name.startswith("w_"):
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.zeros(tensor.dims, np.float32), tensor.name))
    assert unshuffle.optimize(model, verify=False).plan == before


def test_an_initializer_that_is_an_input_can_still_be_overridden():
    model = parse(between_transposes("b = Add(a, w_a)", more=", float[2,4,5,3] w_a"))
    model.graph.input.append(onnx.helper.make_tensor_value_info("w_a", 1, [2, 4, 5, 3]))
    check(model, 1, inputs=feeds(model))
