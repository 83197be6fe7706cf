"""What eager libraries do their own way gives the bits of the plain definition."""

from functools import partial

import numpy as np
import pytest
from helpers import assert_same_bits, parameters

from opsapi import (
    ArgumentTypeError,
    Constant,
    TensorInfo,
    Workload,
    arrays,
    ops,
    workloads,
)
from opsapi.arrays.scattering import by_sorting
from opsapi.testing import from_numpy, to_numpy

COMBINE = {
    "update": lambda old, new: new,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("combine", COMBINE)
def test_a_device_scatters_in_order(xp, rng, combine, dtype):
    if "jax" in xp.__name__ and (combine, dtype) != ("sub", "float32"):
        pytest.skip("JAX differs only in its loop, and compiles each step")
    x, updates = (rng.normal(0, 30, (n, 3)).astype(dtype) for n in (9, 70))
    rows = rng.choice(np.int32([-1, 0, 2, 2, 2, 5, 8, 9]), 70)
    rows[0], x[4], updates[0] = 4, -0.0, -0.0
    expected = x.copy()
    with np.errstate(over="ignore"):
        for row, update in zip(rows, updates, strict=True):
            if 0 <= row < len(x):
                expected[row] = COMBINE[combine](expected[row], update)

    actual = by_sorting(*(from_numpy(a, xp) for a in (x, rows, updates)), combine)

    assert_same_bits(to_numpy(actual), expected)


def test_a_scatter_keeps_torchs_gradients():
    torch = pytest.importorskip("torch")
    x, updates = torch.zeros(3, 1), torch.ones(2, 1, requires_grad=True)
    indices = torch.tensor([[1], [1]])
    ops.scatter_nd(x, indices=indices, updates=updates, function="sub").sum().backward()
    assert updates.grad.tolist() == [[-1], [-1]]


def test_a_table_serves_more_than_one_jax_jit():
    jax, table = pytest.importorskip("jax"), arrays.Resident(np.float32([1, 2]))
    add = jax.jit(lambda x: x + table.beside(x))
    for shape in (2,), (1, 2):
        assert add(jax.numpy.ones(shape, "float32")).ravel().tolist() == [2, 3]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
@pytest.mark.parametrize("whole", [(), (0,), (1,), (-1,), (0, 2)])
def test_pieces_make_up_the_whole(rng, order, whole):
    x = rng.integers(0, 99, (7, 50, 300)).transpose(order)[::-1]
    line, pieces = rng.integers(0, 99, (x.shape[1], 1)), []

    def function(a, b):
        pieces.append(a.size)
        return (a * b).sum(whole, keepdims=True)

    actual = arrays.in_pieces(function, x, line, whole=whole, size=5000)

    assert len(pieces) > 1 and sum(pieces) == x.size
    assert_same_bits(actual, (x * line).sum(whole, keepdims=True))


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float32", "uint64"])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_select_keeps_every_bit(rng, dtype, share):
    dtype = arrays.as_dtype(dtype)
    bits = rng.integers(0, 2 if dtype.kind == "b" else 256, (2, 50, 480), "uint8")
    a, b = bits.view(dtype)
    condition = rng.random((3, 1, a.shape[1])) < share
    for operands in (condition, a, b[0]), (condition, a[0, 0, ...], b):
        actual = ops.select(*operands)
        assert actual.tobytes() == np.where(*operands).tobytes()
        assert actual.flags.writeable and not np.shares_memory(actual, bits)


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@pytest.mark.parametrize("ties", ["away", "even"])
def test_numpy_rounds_at_and_beside_every_tie(dtype, ties):
    halves = np.arange(-70_000, 70_000, dtype="float32") / 2
    beside = [np.nextafter(halves, end) for end in (-np.inf, np.inf)]
    x = np.concat([halves, *beside, np.float32([np.nan, np.inf, -np.inf, 3e38])])
    real, ends = np.nan_to_num(x).astype("float64"), np.iinfo(dtype)
    away = np.sign(real) * np.floor(np.abs(real) + 0.5)
    expected = np.clip(
        (np.rint(real) if ties == "even" else away) + 7, ends.min, ends.max
    )

    actual = arrays.to_integer(x, np.int32(7), dtype=np.dtype(dtype), ties=ties)

    assert_same_bits(actual, expected.astype(dtype))


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("values", [5, 10**6])
def test_top_k_of_many_rows(rng, largest, values):
    x = rng.integers(0, values, (3, 20, 90)).astype("float32")
    expected = np.argsort(-x if largest else x, stable=True)[..., :7]
    assert ops.top_k(x, k=7, largest=largest)[1].tolist() == expected.tolist()


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gather_from_a_view(rng, axis):
    x, picks = rng.random((6, 5, 8)).T[::2], np.int32([[3, 0], [-1, 2]])
    assert_same_bits(ops.gather(x, picks, axis=axis), np.take(x, picks, axis))


def _layers(rng, rows):
    """Yield layers of images with so many rows, which are otherwise the same."""

    def image(dtype, axis=None):
        shape = (1, rows, 256, 4)
        return TensorInfo(shape, dtype, **parameters(rng, dtype, shape, axis))

    alpha = Constant(np.int8([-90, 3, 0, 127]), scale=0.01, zero_point=2)
    vectors = map(Constant, rng.uniform(0.5, 2, (4, 4)).astype("float32"))
    normalize = workloads.BatchNormalization(eps=1e-3, layout="NHWC")
    yield workloads.Prelu(), [image("int8"), alpha], [image("int8")]
    yield normalize, [image("uint8", 3), *vectors], [image("uint8")]
    for name in "sub", "div":
        binary = workloads.ElementwiseBinary(operation=name, activation="relu6")
        yield binary, [image("int8"), image("int8")], [image("int8")]
    yield workloads.Comparison(operation="less"), [image("uint8"), image("uint8")]


@pytest.mark.parametrize("backend", ["numpy", "torch"])
@pytest.mark.parametrize("profile", ["armnn", "xnnpack"])
def test_many_bytes_are_looked_up_as_few_are_computed(rng, backend, profile):
    pytest.importorskip(backend)
    build = partial(Workload, backend=backend, arithmetic=profile)
    many, few = (_layers(np.random.default_rng(1), rows) for rows in (16, 1))
    for large, small in zip(many, few, strict=True):
        whole, part = build(*large), build(*small)
        xs = [rng.integers(0, 256, x.shape).astype(x.dtype) for x in whole.inputs]
        rows = [part.execute(*(x[:, k, None] for x in xs))[0] for k in range(16)]
        assert_same_bits(whole.execute(*xs)[0], np.concat(rows, axis=1))


@pytest.mark.parametrize(
    "call",
    [
        partial(ops.arg_min_max, operation="max", axis=0),
        partial(ops.quantize, dtype="int8", scale=1),
        partial(ops.pool, operation="max", size=[1], stride=1, layout="NHWC"),
        partial(
            ops.resize, size=[1], method="nearest", align_corners=True, layout="NHWC"
        ),
        partial(ops.split, axis=0, parts=1),
        lambda x: ops.select(x, x, x),
        lambda x: ops.fill((1,), 0, like=x),
        ops.sigmoid,
        ops.shape,
    ],
)
def test_a_list_is_no_array(call):
    with pytest.raises(ArgumentTypeError, match=r"expected an array.* list"):
        call([1.0, 2.0])
