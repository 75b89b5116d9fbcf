"""The layout algebra by its laws, against NumPy."""

import itertools
import math
import random

import numpy as np
import pytest

from unshuffle.algebra.layout import (
    IDENTITY,
    Layout,
    Padding,
    at_nominal,
    compose,
    cut,
    inverse,
    shuffle,
    transposed,
    transposition,
)
from unshuffle.algebra.routing import is_scattered, plane, refolded, route
from unshuffle.algebra.size import Product, Symbol, gcd, nominal, product, quotient
from unshuffle.origin import describe, parse

N, H, W = (
    Product(1, (Symbol(age, name, size),))
    for age, (name, size) in enumerate(zip("NHW", (2, 5, 7), strict=True))
)
FACTORS = {"static": (2, 2, 2, 3, 3), "symbolic": (2, 3, N, H, W)}


def memory(layout, size):
    """The flat index held at each position, straight from the definition."""
    indices = np.zeros(1, int) if layout.pieces else np.arange(size)
    for step, extent in layout.pieces:
        indices = (indices[:, None] + nominal(step) * np.arange(nominal(extent))).ravel()
    return indices


def random_shape(rng, factors):
    shape = [1] * rng.randint(1, 5)
    for factor in factors:
        axis = rng.randrange(len(shape))
        shape[axis] = shape[axis] * factor
    return tuple(shape)


def random_layout(rng, factors):
    shape = random_shape(rng, factors)
    return transposed(shape, rng.sample(range(len(shape)), len(shape)))


@pytest.fixture(params=FACTORS)
def trials(request):
    factors = FACTORS[request.param]
    return [(random.Random(seed), factors, nominal(product(factors))) for seed in range(300)]


def test_a_transposed_layout_is_numpys_transpose(trials):
    for rng, factors, size in trials:
        shape = random_shape(rng, factors)
        perm = rng.sample(range(len(shape)), len(shape))
        expected = np.arange(size).reshape(list(map(nominal, shape))).transpose(perm).ravel()
        assert np.array_equal(memory(transposed(shape, perm), size), expected)


def test_transposition_is_the_least_rank_that_gives_the_layout(trials):
    for rng, factors, _ in trials:
        layout = random_layout(rng, factors)
        shape, perm = transposition(layout)
        assert transposed(shape, perm) == layout
        assert 1 not in shape and all(perm[at] + 1 != perm[at + 1] for at in range(len(perm) - 1))


def test_inverse_undoes(trials):
    for rng, factors, size in trials:
        layout = random_layout(rng, factors)
        assert np.array_equal(memory(inverse(layout), size), np.argsort(memory(layout, size)))
        assert compose(layout, inverse(layout)) == compose(inverse(layout), layout) == IDENTITY


def test_composition_and_shuffles_index_memory(trials):
    composed = 0
    for rng, factors, size in trials:
        first, second = random_layout(rng, factors), random_layout(rng, factors)
        if (both := compose(first, second)) is not None:
            composed += IDENTITY not in (first, second)
            assert np.array_equal(memory(both, size), memory(first, size)[memory(second, size)])
        if (between := shuffle(first, second)) is not None:
            assert np.array_equal(memory(first, size)[memory(between, size)], memory(second, size))
    assert composed > 0


def test_equal_memory_is_an_equal_layout():
    rng, seen = random.Random(0), {}
    for _ in range(2000):
        layout = random_layout(rng, FACTORS["static"])
        assert seen.setdefault(memory(layout, 72).tobytes(), layout) == layout


def test_cuts_lie_within_axes_and_keep_the_order(trials):
    for rng, factors, size in trials:
        layout, shape = random_layout(rng, factors), random_shape(rng, factors)
        if (cuts := cut(layout, shape)) is not None:
            indices = np.zeros(1, int)
            for axis, step, extent in cuts:
                assert quotient(shape[axis], step * extent) is not None
                stride = nominal(step) * math.prod(map(nominal, shape[axis + 1 :]))
                indices = (indices[:, None] + stride * np.arange(nominal(extent))).ravel()
            assert np.array_equal(indices, memory(layout, size))


def test_an_origin_rebuilds_the_memory(trials):
    described = 0
    for rng, factors, size in trials:
        logical, layout = random_shape(rng, factors), random_layout(rng, factors)
        physical = rng.choice(
            [(product(factors),), tuple(piece.extent for piece in layout.pieces) or logical]
        )
        if origin := describe("x", logical, layout, physical):
            described += 1
            arranged = parse(str(origin)).arrange(np.arange(size).reshape(list(map(nominal, logical))))
            assert arranged.shape == tuple(map(nominal, physical))
            assert np.array_equal(arranged.ravel(), memory(layout, size))
    assert described > 20


def test_a_route_keeps_to_the_rank_limit():
    rng, shape = random.Random(0), (2, 3, 2, 2, 3, 2, 2)
    for _ in range(200):
        source, target = (transposed(shape, rng.sample(range(7), 7)) for _ in range(2))
        way = (source, *route(source, target, 4))
        assert way[-1] == target and all(len(shuffle(a, b).pieces) <= 4 for a, b in itertools.pairwise(way))


def test_refolding_keeps_the_transpose_and_shrinks_its_plane():
    original = (96, 3136), (1, 0)
    shape, perm = refolded(original, 4, 8192)
    assert transposed(shape, perm) == transposed(*original) and plane(shape, perm) <= 8192
    assert refolded(((101, 103), (1, 0)), 4, 8192) is None


def test_padding_follows_its_axis_through_a_view():
    for perm in itertools.permutations(range(3)):
        root = np.arange(30).reshape(2, 3, 5)
        value = root.transpose(perm)
        axis, step = perm.index(1), math.prod(value.shape[perm.index(1) + 1 :])
        wide = np.pad(value, [(0, int(at == axis)) for at in range(3)], constant_values=-1)
        inner = Layout(transposed(wide.shape, (2, 0, 1)).pieces, Padding(step, 3, 4))
        both = compose(transposed(root.shape, perm), inner)
        padded = np.pad(root, [(0, 0), (0, 1), (0, 0)], constant_values=-1).ravel()
        assert both.padding == (5, 3, 4)
        assert np.array_equal(padded[memory(both, 40)], wide.transpose(2, 0, 1).ravel())


def test_layouts_with_no_common_cut_do_not_compose():
    assert shuffle(transposed((6, 4), (1, 0)), transposed((4, 6), (1, 0))) is None


def test_symbols_are_never_ordered_by_their_nominal_sizes():
    two = Product(1, (Symbol(9, "two", 2),))
    assert cut(transposed((4, two), (1, 0)), (two, 4)) is None
    assert cut(at_nominal(transposed((4, two), (1, 0))), (2, 4)) is not None


def test_sizes_divide_only_for_every_value_of_their_symbols():
    assert quotient(N * H * 6, H * 2) == N * 3
    assert quotient(N * 6, 4) is quotient(6, N) is quotient(N, H) is None
    assert gcd(N * H * 6, H * W * 4) == H * 2


@pytest.mark.parametrize(
    ("perm", "scattered"),
    [
        ((0, 2, 3, 1), False),
        ((0, 3, 1, 2), False),
        ((2, 1, 0, 3), False),
        ((2, 1, 0), True),
        ((1, 3, 0, 2), True),
    ],
)
def test_scattered_transposes(perm, scattered):
    assert is_scattered(perm) == scattered
