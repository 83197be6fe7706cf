"""Top-k, running sums, masks, suppression and spectra, against their definitions."""

import math

import numpy as np
import pytest
from helpers import apply, assert_same_bits
from numpy.testing import assert_allclose

from opsapi import DescriptorError, TensorInfo, Workload, ops, workloads
from opsapi.arrays import limits


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_top_k_breaks_ties_by_position(sampled, rng, largest, dtype):
    values = [-128, 127, 0, 3] + [np.nan, np.inf, -np.inf, -0.0] * (dtype != "int8")
    x = rng.choice(np.array(values, dtype), (2, 11, 3))
    sign, expected = -1 if largest else 1, np.empty((2, 9, 3), "int32")
    for i, j in np.ndindex(2, 3):
        keys = [(sign, 0) if v != v else (0, sign * v) for v in x[i, :, j].tolist()]
        expected[i, :, j] = sorted(range(11), key=keys.__getitem__)[:9]

    layer = workloads.TopK(k=9, axis=1, largest=largest)
    found, positions = apply(layer, x, backend=sampled)

    assert_same_bits(positions, expected)
    assert_same_bits(found, np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize(
    ("dtype", "k", "largest"),
    [
        *(("float32", 40, True), ("float64", 3, False), ("float16", 1, False)),
        *(("int32", 33, False), ("int64", 20, True), ("uint64", 35, True)),
    ],
)
def test_top_k_of_long_rows(backend, rng, dtype, k, largest):
    ends = (
        [np.nan, -np.nan, np.inf, -np.inf, -0.0, -1.5]
        if "float" in dtype
        else limits(np.dtype(dtype))
    )
    x = rng.integers(0, 90, (3, 331)).astype(dtype)
    x[0, ::9], x[1] = rng.choice(np.array(ends, dtype), 37), ends[0]
    sign, expected = -1 if largest else 1, []
    for row in x.tolist():
        keys = [(sign, 0) if v != v else (0, sign * v) for v in row]
        expected.append(sorted(range(331), key=keys.__getitem__)[:k])
    layer = workloads.TopK(k=k, largest=largest)
    assert apply(layer, x, backend=backend)[1].tolist() == expected


def test_top_k_keeps_its_quantization():
    x = TensorInfo((4,), "uint8", scale=0.5, zero_point=7)
    work = Workload(workloads.TopK(k=2), [x], backend="numpy")
    assert work.outputs[0] == TensorInfo((2,), "uint8", scale=0.5, zero_point=7)
    assert work.execute(np.uint8([1, 200, 3, 9]))[0].tolist() == [200, 9]


@pytest.mark.parametrize(("exclusive", "reverse"), [(False, False), (True, True)])
@pytest.mark.parametrize("operation", ["sum", "prod"])
def test_cumulative(sampled, rng, operation, exclusive, reverse):
    x = rng.integers(-3, 4, (2, 7, 3)).astype("int32" if reverse else "float32")
    parts = [x[:, k + exclusive :] if reverse else x[:, : k + 1] for k in range(7)]
    expected = np.stack([getattr(np, operation)(p, 1, x.dtype) for p in parts], 1)
    layer = workloads.Cumulative(
        operation=operation, axis=-2, exclusive=exclusive, reverse=reverse
    )
    np.testing.assert_array_equal(
        apply(layer, x, backend=sampled), expected, strict=True
    )


def test_a_long_running_sum_does_not_drift():
    sums = ops.cumulative(np.full(10**6, 0.1, "f4"), operation="sum", axis=0)
    assert sums[-1] == np.float32(float(np.float32(0.1)) * 10**6)


def test_masks(sampled, rng):
    hot = apply(
        workloads.OneHot(depth=3, axis=0),
        *(np.int64([2, -1, 0, 2**32]), np.float32(5), np.float32([1])),
        backend=sampled,
    )
    assert hot.tolist() == [[1, 1, 5, 1], [1, 1, 1, 1], [5, 1, 1, 1]]
    x = rng.normal(size=(2, 3, 4)).astype("float32")
    for upper, oracle in (True, np.triu), (False, np.tril):
        layer = workloads.Triangle(upper=upper, diagonal=-1)
        assert_same_bits(apply(layer, x, backend=sampled), oracle(x, -1))
    layer = workloads.ReverseSequence(time_axis=2, batch_axis=0)
    expected = np.stack([x[0][:, [2, 1, 0, 3]], x[1]])
    assert_same_bits(apply(layer, x, np.int64([3, 0]), backend=sampled), expected)


def test_elements_are_gathered_and_scattered(sampled, rng):
    x, updates = (rng.integers(9, size=s, dtype="int32") for s in [(3, 4), (2, 9)])
    indices = rng.integers(-6, 6, (2, 9))
    gathered, scattered = np.zeros_like(updates), x.copy()
    for (i, j), index in np.ndenumerate(indices):
        if -4 <= index < 4:
            gathered[i, j] = x[i, index]
            scattered[i, index] += updates[i, j]
    gather = workloads.GatherElements(axis=1)
    scatter = workloads.ScatterElements(axis=-1, function="add")
    assert_same_bits(apply(gather, x, indices, backend=sampled), gathered)
    assert_same_bits(apply(scatter, x, indices, updates, backend=sampled), scattered)


def suppress(boxes, scores, limit, least, sigma):
    def overlap(a, b):
        sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
        shared = np.prod(np.maximum(sides, 0))
        return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)

    left, picks = dict(enumerate(scores)), []
    while left := {k: score for k, score in left.items() if score > least}:
        best = max(left, key=left.get)
        picks.append((best, left.pop(best)))
        shares = {k: overlap(boxes[best], boxes[k]) for k in left}
        decay = {
            k: math.exp(-s * s / 2 / sigma) if sigma else 1 for k, s in shares.items()
        }
        left = {k: left[k] * decay[k] for k in left if shares[k] <= limit}
    return picks


@pytest.mark.parametrize("sigma", [0, 0.4])
def test_non_max_suppression(sampled, rng, sigma):
    low = rng.uniform(0, 2, (2, 12, 2))
    boxes = np.float32(np.concatenate([low, low + rng.uniform(1, 2, low.shape)], 2))
    scores = rng.uniform(size=(2, 3, 12)).astype("float32")
    layer = workloads.NonMaxSuppression(max_boxes=14, inclusive=False)
    numbers = map(np.float32, (0.4, 0.2, sigma))
    flipped = boxes[..., [2, 1, 0, 3]]
    picks, best, counts = apply(layer, flipped, scores, *numbers, backend=sampled)
    for b, c in np.ndindex(2, 3):
        expected = suppress(boxes[b], scores[b, c], 0.4, 0.2, sigma)
        assert counts[b, c] == len(expected)
        expected += [(-1, 0)] * (14 - len(expected))
        assert_allclose(np.stack([picks[b, c], best[b, c]], 1), expected, rtol=1e-5)


def pairs(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize("n", [1, 8, 37, 60, 1155])
def test_dft_is_numpys(rng, n):
    x = rng.normal(size=(2, 50, 3, 2))
    z, options = x[..., 0] + 1j * x[..., 1], {"axis": 1, "length": n}
    for actual, expected in [
        (ops.dft(x, **options), pairs(np.fft.fft(z, n, 1))),
        (ops.dft(x, **options, inverse=True), pairs(np.fft.ifft(z, n, 1))),
        (
            ops.dft(x[..., :1], **options, onesided=True),
            pairs(np.fft.rfft(z.real, n, 1)),
        ),
        (
            ops.dft(x, **options, inverse=True, onesided=True),
            np.fft.irfft(z, n, 1)[..., None],
        ),
    ]:
        assert_allclose(actual, expected, atol=1e-12, strict=True)


@pytest.mark.parametrize(("n", "inverse"), [(37, False), (1155, True), (257, True)])
def test_compiled_dft(rng, n, inverse):
    z = rng.normal(size=(3, n)) + 1j * rng.normal(size=(3, n))
    actual = apply(workloads.Dft(inverse=inverse), pairs(z), backend="cpu")
    expected = np.fft.ifft(z) if inverse else np.fft.fft(z)
    assert_allclose(actual, pairs(expected), atol=1e-12, strict=True)


def test_stft(sampled, rng):
    x, window = (rng.normal(size=s).astype("float32") for s in [(2, 100, 1), 48])
    frames = np.stack([x[:, k : k + 48, 0] * window for k in range(0, 53, 13)], 1)
    actual = apply(workloads.Stft(step=13, onesided=True), x, window, backend=sampled)
    assert_allclose(actual, pairs(np.fft.rfft(frames)), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_remainders(sampled, dtype):
    values = [-128, -7, -1, 0, 2, 7] + [np.inf, -np.inf, np.nan, -0.0] * (
        dtype != "int8"
    )
    a, b = np.meshgrid(*[np.array(values, dtype)] * 2)
    for operation, oracle in ("floor_mod", np.mod), ("mod", np.fmod):
        with np.errstate(all="ignore"):
            expected = oracle(a, b)
        layer = workloads.ElementwiseBinary(operation=operation)
        assert_same_bits(apply(layer, a, b, backend=sampled), expected)


def test_reductions_of_truth_and_of_long_integers(sampled):
    truth, long = np.array([[True, False], [True, True]]), np.int64([2**60, 1])
    layer = workloads.Reduce(operation="min", axes=(1,))
    assert apply(layer, truth, backend=sampled).tolist() == [False, True]
    assert apply(workloads.Reduce(operation="sum"), long, backend=sampled) == 2**60 + 1


def test_log_softmax_keeps_a_tiny_logarithm():
    y = ops.log_softmax(np.float32([0, -50]))
    assert_allclose(y, [-math.exp(-50), -50], rtol=1e-6)


def test_shifts_past_the_width_leave_the_sign(sampled):
    a, b = np.int8([-128, -3, 5, 5, -3, 5]), np.int8([7, 8, 1, -1, -1, 100])
    for side, expected in (
        ("left", [0, 0, 10, 0, 0, 0]),
        ("right", [-1, -1, 2, 0, -1, 0]),
    ):
        layer = workloads.ElementwiseBinary(operation=f"{side}_shift")
        assert apply(layer, a, b, backend=sampled).tolist() == expected


@pytest.mark.parametrize(
    ("layer", "inputs", "message"),
    [
        (workloads.TopK(k=3), [TensorInfo((2,), "float32")], "from k = 3"),
        (workloads.Dft(), [TensorInfo((9, 3), "float32")], "length 1 or 2"),
        (
            workloads.Cumulative(operation="sum", axis=0),
            [TensorInfo((2,), "int8", scale=1)],
            "no quantized form",
        ),
        (
            workloads.ElementwiseBinary(operation="left_shift"),
            [TensorInfo((2,), "float32")] * 2,
            "needs integers",
        ),
    ],
)
def test_refusals(layer, inputs, message):
    with pytest.raises(DescriptorError, match=message):
        Workload(layer, inputs)
