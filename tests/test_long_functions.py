"""Long chains compile to code that grows no faster than they do."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opsapi
from opsapi.arrays import namespace

X = np.arange(240, dtype=np.int32).reshape(6, 40)
SHAPES = [(6, 40), (16, 15), (48, 5)]

STEPS = {
    "shuffles": (40, lambda xp, x, k: xp.reshape(x.T, SHAPES[k % 3])),
    "growing": (40, lambda xp, x, k: xp.concat([x, x[-1:] + k])),
    "reflecting": (30, lambda xp, x, k: xp.concat([x[2:0:-1], x, x[-2:-4:-1]])),
    "repeats": (200, lambda xp, x, k: xp.repeat(x, 3, axis=1)[:, 1:81:2]),
    "reshapes": (1500, lambda xp, x, k: xp.reshape(x, SHAPES[k % 3])),
    "arithmetic": (1100, lambda xp, x, k: (x ^ k) + (x >> 3)),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_long_chain_compiles(name):
    count, step = STEPS[name]

    def chain(x):
        for k in range(count):
            x = step(namespace(x), x, k)
        return x[:, 1:4] @ X[:3]

    compiled = opsapi.jit(chain, backend="cpu")
    assert_array_equal(compiled(X), chain(X), strict=True)
    listing = compiled.explain(X)
    assert int(listing.split()[0]) <= 4 * count
    assert len(listing) < 2000 * count


def test_assignment_reaches_through_a_long_chain_of_views():
    def assigned(x):
        xp = namespace(x)
        first = view = xp.asarray(x, copy=True)
        for k in range(1500):
            view = xp.reshape(view, SHAPES[k % 3])
        view[1] = 7
        first[0, 0] = 9
        return first, view

    for ours, theirs in zip(opsapi.jit(assigned)(X), assigned(X), strict=True):
        assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("depth", [(20_000,), (3, 3, 1024), (130, 70, 2)])
def test_a_long_float_product_does_not_drift(compiler, depth):
    rng, summed = np.random.default_rng(0), len(depth)
    x = rng.uniform(1, 2, (3, *depth)).astype("f4")
    w = rng.uniform(1, 2, (*depth, 18)).astype("f4")
    product = opsapi.jit(
        lambda x: namespace(x).tensordot(x, w, axes=summed), backend=compiler
    )
    expected = np.tensordot(x.astype("f8"), w, summed)
    np.testing.assert_allclose(product(x), expected, rtol=3e-6)
    assert "constant0: float32" in product.explain(x)


def test_a_product_of_bytes_that_int32_cannot_hold(compiler):
    x = np.full((2, 140_001), 255, "uint8")
    x[1, ::3] = 7
    w = np.random.default_rng(0).integers(100, 128, (x.shape[1], 16))

    def product(x):
        return namespace(x).astype(x, "int64") @ w

    assert_array_equal(opsapi.jit(product, backend=compiler)(x), product(x))
