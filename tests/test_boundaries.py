"""Other layouts for inputs and outputs."""

import json

import numpy as np
import pytest

import unshuffle
from harness import feeds, parse, session
from unshuffle.summary import summary

NET = """g (float[N,5,7,3] image, float[1,2,6,4] cache, float[4,3,3,3] w_a) => (float[N,3,5,4] mask, float[1,2,6,4] kept) {
    s = Neg(image)  t = Transpose<perm=[0,3,1,2]>(s)  c = Conv(t, w_a)  u = Transpose<perm=[0,2,3,1]>(c)
    mask = Relu(u)  kept = Exp(cache) }"""


def converted(requests, text=NET):
    """Checks the result by doing as its metadata says."""
    model = parse(text)
    (feed, _), original = feeds(model), session(model)
    result = unshuffle.optimize(model, io_layout=requests, inputs=feed)
    perms = {entry.key: json.loads(entry.value) for entry in result.model.metadata_props}.get(
        "unshuffle.io_layout", {}
    )
    assert perms == result.plan.io_layouts

    def adapted(name, array):
        return np.ascontiguousarray(array.transpose(perms[name])) if name in perms else array

    actual = session(result.model).run(None, {name: adapted(name, array) for name, array in feed.items()})
    for value, got, expected in zip(model.graph.output, actual, original.run(None, feed), strict=True):
        np.testing.assert_allclose(got, adapted(value.name, expected), atol=1e-5)
    unshuffle.verify(model, result.model)
    return result


def test_images_are_converted_and_a_cache_is_not():
    result = converted("nchw")
    assert result.plan.io_layouts == {"image": [0, 3, 1, 2], "mask": [0, 3, 1, 2]}
    assert (result.plan.before.shuffles, result.plan.after.shuffles) == (2, 0)
    assert "'image' as numpy.transpose(x, [0, 3, 1, 2])" in summary(result)
    assert "numpy.transpose(y, [0, 2, 3, 1]) of 'mask'" in summary(result)


def test_images_that_are_so_already_stay():
    assert converted("nhwc").plan.io_layouts == {}


@pytest.mark.parametrize("wish", ["nchw", "0,3,1,2", "free"])
def test_one_tensor(wish):
    plan = converted([f"image={wish}"]).plan
    assert plan.io_layouts == {"image": [0, 3, 1, 2]} and plan.after.shuffles == 1


def test_a_named_request_overrides_the_general_one():
    assert list(converted(["mask=nhwc", "nchw"]).plan.io_layouts) == ["image"]


def test_converting_back_restores_the_interface():
    there = converted("nchw").model
    back = unshuffle.optimize(there, io_layout="nhwc").model
    assert back.graph.input == parse(NET).graph.input and back.graph.output == parse(NET).graph.output
    unshuffle.verify(there, back)


def test_nothing_is_converted_unasked_but_the_summary_says_what_would_help():
    result = converted([])
    assert result.model.graph.input == parse(NET).graph.input and "--io-layout nchw" in summary(result)


AMBIGUOUS = """g (float[1,3,3,3] x, float[4,3,1,1] w_a) => (float[1,4,3,3] y) {
    t = Transpose<perm=[0,3,1,2]>(x)  a = Conv(t, w_a)  b = Conv(x, w_a)  y = Add(a, b) }"""


@pytest.mark.parametrize(
    ("text", "request_", "message"),
    [
        (AMBIGUOUS, "nhwc", "cannot tell which axis of 'x'"),
        (NET, "cache=nhwc", "cannot tell which axis of 'cache'"),
        (NET, "picture=nhwc", "no input or output 'picture'"),
        (NET, "image=0,1,1,2", "an order of the axes 0 to 3"),
        (NET, "chw", "one of nhwc and nchw"),
        (
            "g (float[1,3,4,4] x) => (float[1,3,4,4] y) { y = Relu(x) }",
            "nhwc",
            "no input or output is an image",
        ),
    ],
)
def test_it_refuses_when_unsure(text, request_, message):
    with pytest.raises(unshuffle.InputError, match=message):
        unshuffle.optimize(parse(text), io_layout=request_)
