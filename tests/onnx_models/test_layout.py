"""Running with the channels last changes no result, and leaves few transpositions."""

import numpy as np
import pytest

from onnx_models.building import DRAWS, Graph, kinds, load, normal, some


def whole(rng, *shape):
    """Draw small integers, whose float sums are exact in any order."""
    return np.float32(rng.integers(-2, 3, shape))


def _convolve(g, rng, x, shape):
    if 3 <= len(shape) <= 5:
        y = g.Conv(
            x, whole(rng, int(rng.choice([1, 4, 6])), shape[1], *[1] * (len(shape) - 2))
        )
        return g.Clip(y, *np.float32([-9, 9]))
    return g.Unsqueeze(x, [0]) if len(shape) < 3 else x


def _reshape(g, rng, x, shape):
    left, sizes = int(np.prod(shape)), []
    for _ in range(rng.integers(1, 5)):
        sizes.append(int(rng.choice([n for n in range(1, 13) if left % n == 0])))
        left //= sizes[-1]
    return g.Reshape(x, [*sizes, left])


def _broadcast(g, rng, x, shape):
    other = whole(
        rng, *[n if rng.random() < 0.6 else 1 for n in shape][rng.integers(3) :]
    )
    other = g.input(other) if rng.random() < 0.5 else other
    return (
        g.Sub(other, x) if rng.random() < 0.5 else g.Where(g.Less(x, other), x, other)
    )


def _quantize(g, rng, x, shape):
    axis = int(rng.integers(len(shape)))
    scales = np.float32(2.0 ** rng.integers(-1, 2, shape[axis]))
    q = g.QuantizeLinear(x, scales, axis=axis)
    return g.DequantizeLinear(q, scales, axis=axis)


def _along_an_axis(g, rng, x, shape):
    axis = int(rng.integers(-len(shape), len(shape)))
    keep = int(len(shape) < 3 or rng.integers(2))
    choices = [
        lambda: g.Concat(x, g.input(whole(rng, *shape)), g.Neg(x), axis=axis),
        lambda: g.Split(
            x, [shape[axis] // 2, -(-shape[axis] // 2)], axis=axis, outputs=2
        )[1],
        lambda: g.ReduceMax(x, [axis], keepdims=keep),
        lambda: g.ReduceSum(x, rng.permutation(len(shape))[:2], keepdims=keep),
        lambda: g.Cast(g.ArgMax(x, axis=axis, keepdims=keep), to=1),
        lambda: g.Gather(x, [0, -1, 0], axis=axis),
        lambda: g.Slice(x, [-1], [-99], [axis], [-2]),
        lambda: g.CumSum(x, axis),
        lambda: g.Pad(x, some(rng, 0, 1, 2 * len(shape))),
        lambda: g.Tile(x, [1 + (k == axis) for k in range(len(shape))]),
        lambda: g.Transpose(x, perm=rng.permutation(len(shape)).tolist()),
    ]
    return choices[rng.integers(len(choices))]()


STEPS = [_convolve, _convolve, _reshape, _broadcast, _quantize, *[_along_an_axis] * 4]


@pytest.mark.parametrize("seed", range(2 * DRAWS))
def test_random_networks_give_what_they_record(seed):
    rng, g = np.random.default_rng(seed), Graph()
    shape = (1 + seed % 2, 3, *some(rng, 1, 4, 1 + seed % 3))
    names = [_convolve(g, rng, g.input(whole(rng, *shape)), shape)]
    for _ in range(7):
        shape = load(g.model(names[-1])).outputs[0].shape
        names.append(STEPS[rng.integers(len(STEPS))](g, rng, names[-1], shape))
    outputs = dict.fromkeys([names[-1], names[rng.integers(7)]])
    model = g.check(*outputs, optimized=False)
    pairs = zip(model.execute(**g.feeds), model.record(**g.feeds).outputs, strict=True)
    for moved, recorded in pairs:
        np.testing.assert_array_equal(moved, recorded, strict=True)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_usual_network_is_transposed_once(backend):
    rng, g = np.random.default_rng(0), Graph()
    first = g.Conv(g.input(normal(rng, 1, 3, 8, 9)), normal(rng, 8, 3, 3, 3))
    x = g.PRelu(
        g.BatchNormalization(first, *normal(rng, 4, 8) ** 2), normal(rng, 8, 1, 1)
    )
    x = g.Mul(x, g.Sigmoid(g.Conv(g.GlobalAveragePool(x), normal(rng, 8, 8, 1, 1))))
    up = g.ConvTranspose(x, normal(rng, 8, 2, 2, 2), strides=[2, 2])
    larger = g.Resize(x, None, np.float32([1, 1, 2, 2]), mode="linear")
    x = g.Concat(up, larger, g.DepthToSpace(x, blocksize=2), axis=1)
    x = g.MaxPool(g.Pad(g.Softmax(x, axis=1), [0, 0, 1, 1] * 2), kernel_shape=[2, 2])
    g.Gemm(g.Flatten(g.GlobalMaxPool(x)), normal(rng, 12, 5))
    model = g.check(backend=backend)
    assert [kind for kind, _ in kinds(model)].count("Transpose") == 1
    assert model.record(**g.feeds).tensor(first).shape == (1, 8, 6, 7)


def test_transpositions_around_convolutions_cancel():
    rng, g = np.random.default_rng(0), Graph()
    x = g.Transpose(g.input(normal(rng, 1, 5, 6, 3)), perm=[0, 3, 1, 2])
    g.Transpose(g.Relu(g.Conv(x, normal(rng, 4, 3, 2, 2))), perm=[0, 2, 3, 1])
    assert [kind for kind, _ in kinds(g.check())] == ["Convolution2d", "Activation"]
