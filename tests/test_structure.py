"""Bodies, functions and constants, and what has to come out as it went in."""

import numpy as np
import onnx

import unshuffle
from harness import check, count, feeds, parse

PAIR = "t = Transpose<perm=[0,2,1]>({0})  m = Mul(t, w_a)  {1} = Transpose<perm=[0,2,1]>(m)"


def test_both_branches_fold_an_outer_weight():
    model = parse(f"""g (float[N,3,4] x, bool c, float[4,3] w_a) => (float[N,3,4] y) {{
        y = If(c) <then_branch = a () => (float[N,3,4] p) {{ {PAIR.format("x", "p")} }},
                   else_branch = b () => (float[N,3,4] q) {{ {PAIR.format("x", "q")} }}> }}""")
    inputs = [feed | {"c": np.array(taken)} for feed in feeds(model) for taken in (True, False)]
    optimized, _ = check(model, 0, inputs, verify=True)
    assert "w_a" not in [tensor.name for tensor in optimized.graph.initializer]


def test_a_branch_teaches_nothing_outside_itself():
    model = parse("""g (float[N,3,4] x, bool c) => (float[N,3,4] y, float z) <int64[1] twelve = {12}, int64[2] rows = {-1,3}> {
        z = If(c) <then_branch = a () => (float p) { r = Reshape(x, twelve)  p = ReduceSum<keepdims=0>(r) },
                   else_branch = b () => (float q) { q = ReduceMax<keepdims=0>(x) }>
        t = Transpose<perm=[0,2,1]>(x)  s = Shape(t)  f = Reshape(t, rows)  e = Exp(f)  u = Reshape(e, s)
        y = Transpose<perm=[0,2,1]>(u) }""")
    check(model, 0, [feed | {"c": np.array(False)} for feed in feeds(model)])


def test_a_carried_value_may_grow():
    check(
        """g (float[1,3,4] x) => (float[P,3,4] y) <int64 n = {3}, bool go = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[?,3,4] v) => (bool d, float[?,3,4] w) {
            d = Identity(c)  t = Transpose<perm=[2,1,0]>(v)  j = Concat<axis=2>(t, t)  w = Transpose<perm=[2,1,0]>(j) }> }""",
        0,
        verify=True,
    )


def test_scan():
    check(
        f"""g (float[5,2,3,4] x, float[4,3] w_a) => (float[5,2,3,4] y) {{
        y = Scan<num_scan_inputs=1, body = b (float[2,3,4] v) => (float[2,3,4] w) {{ {PAIR.format("v", "w")} }}>(x) }}""",
        0,
        verify=True,
    )


def test_layouts_pass_through_local_functions():
    text = """g (float[2,3,4] x) => (float[2,3,4] y) { a = local.Flip(x)  b = local.Leak<slope=0.3>(a)  y = local.Flip(b) }
    <domain: "local", opset_import: ["" : 21]> Flip (p) => (q) { q = Transpose(p) }
    <domain: "local", opset_import: ["" : 21]> Leak <slope> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }"""
    check(parse(text, imports=', "local": 1'), 0, verify=True)


def test_weights_in_constant_nodes_and_ir_version_3():
    model = parse(
        """<ir_version: 3, opset_import: ["" : 9]> g (float[2,2,3] x) => (float[2,2,3] y) {
        w_a = Constant<value = float[3,2] {1,2,3,4,5,6}>()  """
        + PAIR.format("x", "y")
        + "}"
    )
    optimized, _ = check(model, 0, verify=True)
    assert not optimized.graph.initializer and count(optimized, "Constant") == 1


def test_untouched_nodes_and_metadata_are_kept():
    model = parse(f"""g (float[2,3,4] x, float[4,3] w_a) => (float[2,3,4] y) {{
        [first] s = Softmax(x)  {PAIR.format("s", "u")}  [last] y = LogSoftmax(u) }}""")
    model.producer_name, model.doc_string, model.model_version, model.graph.doc_string = (
        "maker",
        "about",
        7,
        "graph",
    )
    model.metadata_props.add(key="labels", value="a,b")
    for node in model.graph.node:
        node.ClearField("domain")
        node.doc_string = f"about {node.output[0]}"
        node.metadata_props.add(key="source", value=node.op_type)
    optimized, _ = check(model, 0)
    first, changed, last = optimized.graph.node
    assert (first, last) == (model.graph.node[0], model.graph.node[-1])
    assert (changed.doc_string, changed.metadata_props[0].value) == ("about m", "Mul")
    assert optimized.graph.doc_string == "graph"
    for each in (model, optimized):
        each.ClearField("graph")
    assert optimized == model


def test_the_callers_model_is_not_changed_and_results_repeat():
    model = parse(f"g (float[2,3,4] x, float[4,3] w_a) => (float[2,3,4] y) {{ {PAIR.format('x', 'y')} }}")
    before = model.SerializeToString()
    first, second = (unshuffle.optimize(model).model for _ in range(2))
    assert model.SerializeToString() == before != first.SerializeToString() == second.SerializeToString()


def test_a_custom_operator_pins_only_itself():
    model = parse(
        f"""g (float[2,3,4] x, float[4,3] w_a) => (float[2,3,4] y) {{ c = vendor.Magic(x)  {PAIR.format("c", "y")} }}""",
        imports=', "vendor": 1',
    )
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("c", 1, [2, 3, 4]))
    result = unshuffle.optimize(model)
    assert result.plan.after.shuffles == 0 and result.model.graph.node[0] == model.graph.node[0]
    assert result.verdict is not None
