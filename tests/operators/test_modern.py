"""Normalizations, attention, einsum, sampling and recurrences, against torch's."""

import numpy as np
import pytest
from helpers import apply
from numpy.testing import assert_allclose

from opsapi import ArgumentError, ops, workloads

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture
def draw():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.normal(size=shape).astype("float32")


def oracle(function, *arrays, **options):
    """Call a function of torch's in float64 on the host."""
    tensors = [torch.tensor(x, dtype=torch.float64, device="cpu") for x in arrays]
    return function(*tensors, **options).numpy()


def assert_near(actual, expected):
    """Allow for float32 sums of some tens of terms of about unit size."""
    assert (actual.dtype, actual.shape) == ("float32", expected.shape)
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_layer_and_rms_norm(sampled, draw):
    x, gamma, beta = draw(2, 3, 5) + 20, draw(3, 5), draw(3, 5)
    layer = workloads.LayerNormalization(eps=0.1, axes=(1, 2))
    assert_near(
        apply(layer, x, gamma, beta, backend=sampled),
        oracle(lambda x, *p: F.layer_norm(x, (3, 5), *p, eps=0.1), x, gamma, beta),
    )
    assert_near(
        apply(workloads.RmsNormalization(eps=9), x, gamma[0], backend=sampled),
        oracle(lambda x, g: F.rms_norm(x, (5,), g, eps=9), x, gamma[0]),
    )


@pytest.mark.parametrize(("layout", "axis"), [("NCHW", 1), ("NHWC", 3)])
def test_group_norm(sampled, draw, layout, axis):
    x, gamma, beta = draw(2, 6, 4, 5), draw(6), draw(6)
    expected = oracle(lambda x, *p: F.group_norm(x, 3, *p, eps=0.1), x, gamma, beta)
    layer = workloads.GroupNormalization(groups=3, eps=0.1, layout=layout)
    actual = apply(layer, np.moveaxis(x, 1, axis), gamma, beta, backend=sampled)
    assert_near(np.moveaxis(actual, axis, 1), expected)


def test_attention(sampled, draw):
    q, k, v = draw(2, 6, 4, 8), draw(2, 3, 7, 8), draw(2, 3, 7, 5)
    mask = draw(6, 4, 7) > -0.5
    mask[1, 2] = False
    bias = np.where(mask & np.tri(4, 7, 3, bool), 0, -np.inf)
    expected = oracle(F.scaled_dot_product_attention, q, k, v, bias, enable_gqa=True)
    actual = apply(workloads.Attention(causal_offset=3), q, k, v, mask, backend=sampled)
    assert_near(actual, expected)
    assert not actual[:, 1, 2].any()


@pytest.mark.parametrize(
    ("interleaved", "real", "imaginary"),
    [(True, [0, 2], [1, 3]), (False, [0, 1], [2, 3])],
)
def test_rotary_embedding_multiplies_complex_numbers(
    sampled, draw, interleaved, real, imaginary
):
    x, angles = draw(4, 3, 6), draw(3, 2)
    z = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * angles)
    expected = x.copy()
    expected[..., real], expected[..., imaginary] = z.real, z.imag
    layer = workloads.RotaryEmbedding(interleaved=interleaved)
    assert_near(
        apply(layer, x, np.cos(angles), np.sin(angles), backend=sampled), expected
    )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij, bjk -> kbi", [(2, 3, 4), (2, 4, 5)]),
        ("...ij,j...", [(2, 1, 3, 4), (4, 5)]),
        ("iji,jk,kl->", [(3, 2, 3), (1, 4), (4, 5)]),
        ("bA,,c", [(2, 3), (), (1,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(sampled, draw, equation, shapes):
    operands = [draw(*shape) for shape in shapes]
    actual = apply(workloads.Einsum(equation=equation), *operands, backend=sampled)
    assert_near(actual, np.einsum(equation, *operands, dtype="float64"))
    whole = [np.asarray(9 * x).astype("int32") for x in operands]
    np.testing.assert_array_equal(
        ops.einsum(equation, *whole), np.einsum(equation, *whole), strict=True
    )


@pytest.mark.parametrize("equation", ["ij,jk", "i", "ii", "ij->k", "ij->ii", "i.j"])
def test_a_bad_equation_is_refused(equation):
    with pytest.raises(ArgumentError):
        ops.einsum(equation, np.ones((2, 3)))


def test_determinant(sampled, draw):
    x = draw(2, 3, 5, 5)
    x[0, 0, :, 2], x[0, 1] = 0, np.eye(5)[[1, 2, 0, 4, 3]]
    assert_near(apply(workloads.Determinant(), x, backend=sampled), np.linalg.det(x))


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
def test_grid_sample(draw, method, padding, corners):
    x, grid = draw(2, 3, 4, 5), 2 * draw(2, 6, 7, 2)
    mode = method if method == "nearest" else f"bi{method}"
    expected = oracle(
        F.grid_sample, x, grid, mode=mode, padding_mode=padding, align_corners=corners
    )
    options = {"method": method, "padding": padding, "align_corners": corners}
    assert_near(ops.grid_sample(x, grid, **options, layout="NCHW"), expected)


def test_grid_sample_of_volumes(sampled, draw):
    x, grid = draw(2, 3, 4, 1, 5), draw(2, 2, 3, 4, 3)
    expected = oracle(F.grid_sample, x, grid, align_corners=False)
    layer = workloads.GridSample(align_corners=False, layout="NHWC")
    actual = apply(layer, np.moveaxis(x, 1, -1), grid, backend=sampled)
    assert_near(np.moveaxis(actual, -1, 1), expected)


def test_resample_smooths_as_pillow_does(sampled, draw):
    x, at = draw(1, 2, 3, 17), (np.arange(5) + 0.5) * 3.4 - 0.5
    layer = workloads.Resample(
        axis=3, at=at, kernel="cubic", cubic_a=-0.5, stretch=3.4, exclude_outside=True
    )
    expected = oracle(F.interpolate, x, size=(3, 5), mode="bicubic", antialias=True)
    assert_near(apply(layer, x, backend=sampled), expected)


def test_whole_offsets_shift_a_convolution(sampled, draw):
    x, weights, bias = draw(2, 4, 7, 6), draw(6, 2, 3, 2), draw(6)
    offsets = np.zeros((2, 12, 3, 5), "float32")
    offsets[:, 1::2] = 1
    moved = np.pad(x[..., 1:], [(0, 0)] * 3 + [(0, 1)])
    expected = oracle(F.conv2d, moved, weights, bias, stride=(2, 1), groups=2)
    layer = workloads.DeformableConvolution(stride=(2, 1))
    assert_near(apply(layer, x, weights, offsets, bias, backend=sampled), expected)


def test_roi_align_of_whole_cells_is_pooling(sampled, draw):
    x, boxes = draw(2, 3, 8, 9), np.float32([[1, 2, 7, 6], [0, 0, 3, 2], [0, 0, 9, 8]])
    layer = workloads.RoiAlign(
        size=(2, 3), samples=3, adaptive=True, half_pixel=True, layout="NCHW"
    )
    actual = apply(layer, x, boxes, np.int64([1, 0, 0]), backend=sampled)
    assert_near(actual[0], oracle(F.avg_pool2d, x[1, :, 2:6, 1:7], kernel_size=2))
    assert_near(actual[1], x[0, :, :2, :3])
    assert np.isnan(actual[2]).all()


@pytest.mark.parametrize(
    ("kind", "gates"), [("rnn", [0]), ("gru", [1, 0, 2]), ("lstm", [0, 3, 1, 2])]
)
def test_recurrence_backward_over_ragged_sequences(sampled, draw, kind, gates):
    x, lengths = draw(5, 2, 3), np.int32([3, 5])
    module = getattr(torch.nn, kind.upper())(3, 4, device="cpu").requires_grad_(False)
    stacked = []
    for parameter in module.parameters():
        values = draw(*parameter.shape)
        parameter.copy_(torch.from_numpy(values))
        stacked.append(np.concatenate([values[4 * k : 4 * k + 4] for k in gates]))
    expected = np.zeros((5, 2, 4))
    for b, n in enumerate(lengths):
        expected[:n, b] = module(torch.from_numpy(x[:n, b]).flip(0))[0].flip(0).numpy()

    after = True if kind == "gru" else None
    layer = workloads.Recurrence(kind=kind, reset_after=after, reverse=True)
    y, last, *_ = apply(layer, x, *stacked, None, lengths, backend=sampled)

    assert_near(y, expected)
    assert_near(last, expected[0])
