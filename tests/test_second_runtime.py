"""Rewrites that save shuffles but are slow in OpenVINO are made only where they are small or harmless."""

import pytest

from harness import check

TOKENS = """g (float[{n},3136,32] x, float[32,256] w_a, float[256,1,3,3] w_b, float[256,32] w_c)
    => (float[{n},3136,32] y) <int64[4] image = {{0,256,56,56}}, int64[3] tokens = {{0,256,3136}}> {{
    a = MatMul(x, w_a)
    b = Transpose<perm = [0,2,1]>(a)
    c = Reshape(b, image)
    d = Conv<group = 256, pads = [1,1,1,1]>(c, w_b)
    e = Reshape(d, tokens)
    f = Transpose<perm = [0,2,1]>(e)
    h = Relu(f)
    y = MatMul(h, w_c)
}}"""

GROUPS = """g (float[{n},{c},64,64] x, float[{c},{c},1,3] w_a, float[{c},{c},1,3] w_b)
    => (float[{n},{c},64,64] y) <int64[5] groups = {{0,64,64,8,-1}}, int64[4] image = {{0,64,64,{c}}},
    int64[3] axes = {{1,2,4}}> {{
    a = Conv<pads = [0,1,0,1]>(x, w_a)
    b = Transpose<perm = [0,2,3,1]>(a)
    c = Reshape(b, groups)
    mean = ReduceMean(c, axes)
    d = Sub(c, mean)
    e = Reshape(d, image)
    f = Transpose<perm = [0,3,1,2]>(e)
    y = Conv<pads = [0,1,0,1]>(f, w_b)
}}"""

RESIZE = """g (float[1,{s},{s},8] x) => (float[1,?,?,8] y) <float[4] scales = {{1,1,2,2}}> {{
    a = Transpose<perm = [0,3,1,2]>(x)
    b = Resize<mode = "{mode}">(a, , scales)
    y = Transpose<perm = [0,2,3,1]>(b)
}}"""

SOFTMAX = """g (float[1,{s},{s},5] x) => (float[1,{s},{s},5] y) {{
    a = Transpose<perm = [0,3,1,2]>(x)
    b = Softmax<axis = 1>(a)
    y = Transpose<perm = [0,2,3,1]>(b)
}}"""


def test_tokens_stay_channels_last_around_a_convolution():
    check(TOKENS.format(n=1), shuffles=2)


@pytest.mark.parametrize(("n", "c", "shuffles"), [(1, 32, 2), (1, 8, 0), ("N", 32, 0)])
def test_groups_of_a_narrow_image_stay_channels_last_at_fixed_sizes(n, c, shuffles):
    check(GROUPS.format(n=n, c=c), shuffles=shuffles)


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize(("size", "shuffles"), [(4, 0), (64, 2)])
def test_a_large_resize_stays_channels_first(mode, size, shuffles):
    check(RESIZE.format(s=size, mode=mode), shuffles=shuffles)


@pytest.mark.parametrize(("size", "shuffles"), [(4, 0), (128, 2)])
def test_a_softmax_is_not_broken_into_many_short_rows(size, shuffles):
    check(SOFTMAX.format(s=size), shuffles=shuffles)
