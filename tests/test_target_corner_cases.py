"""Targets, conversions and explanations where they meet odd graphs, or each other."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import unshuffle
from harness import check, count, nodes, parse
from unshuffle.cli import cli

CONV = """g (float[2,3,5,5] x, float[5,3,2,2] w_a) => (float[2,5,4,4] y) { c = Conv(x, w_a)  y = Relu(c) }"""
BLOCKED = 'layouts.default = "NCHW4c"'


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command on a model, which is saved as in.onnx."""
    monkeypatch.chdir(tmp_path)

    def invoke(command, model, *arguments):
        onnx.save(parse(model) if isinstance(model, str) else model, "in.onnx")
        return CliRunner().invoke(cli, [command, "in.onnx", *map(str, arguments)])

    return invoke


def old(text, opset, ir_version):
    model = parse(text, opset)
    model.ir_version = ir_version
    return model


@pytest.mark.parametrize(
    "model",
    [
        old(CONV, 7, 4),
        parse(
            "g (float[2,3,4,4] x) => (float[2,3,3,3] y, int64[2,3,3,3] i) { y, i = MaxPool<kernel_shape=[2,2]>(x) }"
        ),
        parse("g (float[N,H,4,W] x) => (float[N,H,?,?] y) { y = MaxPool<kernel_shape=[2,2]>(x) }"),
    ],
    ids=["opset 7", "indices", "symbolic channels"],
)
def test_an_image_operator_that_stays_channels_first_is_reported(model, own):
    optimized, plan = unshuffle.optimize(model, target=own(BLOCKED))
    first = optimized.graph.node[0]
    assert first.domain or first.op_type not in ("Conv", "MaxPool") or plan.pinned


def test_a_blocked_model_can_be_optimized_again(own):
    once, _ = check(CONV, target=own(BLOCKED))
    check(once, target=own(BLOCKED), verify=True)


def test_verify_accepts_a_model_that_was_converted_in_a_second_run():
    once = unshuffle.optimize(parse(CONV), target="nhwc").model
    twice = unshuffle.optimize(once, target="nhwc", io_layout="nhwc").model
    unshuffle.verify(parse(CONV), twice)


def test_verify_takes_inputs_in_the_originals_layout():
    converted = unshuffle.optimize(parse(CONV), target="nhwc", io_layout="nhwc").model
    unshuffle.verify(parse(CONV), converted, inputs={"x": np.ones((2, 3, 5, 5), np.float32)})


def test_integers_are_not_padded_where_pad_takes_only_floats(own):
    text = "g (uint8[2,3,4,4] x, uint8[5,3,1,1] w_a) => (int32[2,5,4,4] y) { y = ConvInteger(x, w_a) }"
    check(old(text, 10, 5), target=own(BLOCKED))


def test_strips_are_cut_only_if_they_are_legal(own):
    text = "g (float[N,H,W,64] x) => (float[N,64,H,W] y) { y = Transpose<perm=[0,3,1,2]>(x) }"
    optimized, plan = check(text, target=own("limits.rank = 4\nlimits.plane = 8192"))
    assert not plan.over_limits or count(optimized, "Transpose") == 1


def test_blocks_introduce_no_tensor_over_the_rank_limit(own):
    text = "g (float[2,8,4,4,4] x, float[8,8,1,1,1] w_a) => (float[2,8,4,4,4] y) { y = Conv(x, w_a) }"
    assert not check(text, target=own(BLOCKED + "\nlimits.rank = 5"))[1].over_limits


def test_inlined_functions_keep_the_plane_limit(own):
    text = "g (float[1,3,96,96] x, float[4,3,1,1] w_a) => (float[1,4,96,96] y) { y = Conv(x, w_a) }"
    target = own('extends = "nhwc"\nlimits.plane = 8192')
    assert not check(text, target=target, inline_functions=True)[1].over_limits


def test_an_unchanged_model_keeps_its_count(own):
    text = "g (float[2,8,4,4] x) => (float[2,2,8,8] y) { y = DepthToSpace<blocksize=2>(x) }"
    optimized, plan = check(text, target=own("limits.rank = 4"))
    assert plan.after.shuffles == count(optimized, "Transpose") + count(optimized, "DepthToSpace")


def test_a_conversion_is_never_called_unchanged(run):
    result = run("optimize", CONV, "-o", "out.onnx", "--io-layout", "nhwc")
    assert any(node.op_type == "Transpose" for node in nodes(onnx.load("out.onnx").graph))
    assert "as it came" not in result.output


@pytest.mark.parametrize("flag", ["--target", "--baseline", "--inputs"])
def test_the_output_overwrites_no_other_input(run, flag):
    path = Path({"--target": "npu.toml", "--baseline": "plan.json", "--inputs": "arrays.npz"}[flag])
    Path("npu.toml").write_text('extends = "nhwc"')
    np.savez("arrays.npz", x=np.ones((2, 3, 5, 5), np.float32))
    run("optimize", CONV, "--report", "plan.json")
    before = path.read_bytes()
    run("optimize", CONV, flag, path, "-o", path)
    assert path.read_bytes() == before


def test_an_image_is_found_through_a_body():
    text = """g (float[1,3,4,4] x, bool c, float[3,3,2,2] w_a) => (float[1,3,3,3] y) {
        y = If(c) <then_branch = t () => (float[1,3,3,3] u) { u = Conv(x, w_a) },
                   else_branch = e () => (float[1,3,3,3] v) { v = Conv(x, w_a) }> }"""
    assert set(unshuffle.optimize(parse(text), target="nhwc", io_layout="nhwc").plan.io_layouts) == {"x", "y"}


def test_an_upscaled_output_is_converted_or_refused():
    text = """g (float[1,3,4,4] x, float[12,3,1,1] w_a) => (float[1,3,8,8] y)
        <int64[6] s = {1,3,2,2,4,4}, int64[4] u = {1,3,8,8}> {
        a = Conv(x, w_a)  r = Reshape(a, s)  t = Transpose<perm=[0,1,4,2,5,3]>(r)  y = Reshape(t, u) }"""
    try:
        plan = unshuffle.optimize(parse(text), io_layout="nhwc").plan
    except unshuffle.UnshuffleError:
        return
    assert set(plan.io_layouts) == {"x", "y"}


def test_fixes_can_be_pasted_into_a_shell():
    model = parse("g (float[N,8] x) => (float[8,N] y) { y = Transpose(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "my input;0"
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch size"
    remedies = unshuffle.explain(model).remedies
    assert remedies and all(len(shlex.split(remedy.change)) == 2 for remedy in remedies)


def test_explain_names_the_hop_that_a_shuffle_comes_from(own):
    text = """g (float[6,20,6] x) => (float[720] y) <int64[6] s = {2,3,4,5,2,3}, int64[1] flat = {720}> {
        r = Reshape(x, s)  t = Transpose<perm=[5,3,1,4,2,0]>(r)  y = Reshape(t, flat) }"""
    conflicts = unshuffle.explain(parse(text), target=own("limits.rank = 4")).conflicts
    assert sum(each.count for each in conflicts if each.giver.op_type == "input") == 1


def test_explain_gives_the_default_permutation(own):
    text = "g (float[4,8] x) => (float[8,4] y) { y = Transpose(x) }"
    assert "by []" not in str(unshuffle.explain(parse(text), target=own('leave_alone = ["Transpose"]')))


def test_the_hint_is_accepted():
    model = parse("g (float[4,8] x) => (float[8,4] y, float[4,8] x) { y = Transpose(x) }")
    if hint := unshuffle.optimize(model).hint:
        unshuffle.optimize(model, io_layout=hint)
