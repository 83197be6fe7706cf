"""Gathering and scattering, against loops over the indices."""

import operator

import numpy as np
import pytest
from helpers import (
    assert_same_as_numpy,
    assert_same_bits,
    execute,
    parameters,
    random_tensor,
)
from oracles import decode, encode

from benchmarks.layer import Layer, described
from benchmarks.tflite_model import Tensor
from opsapi import Constant, DescriptorError, TensorInfo, Workload, ops
from opsapi.testing import from_numpy, to_numpy
from opsapi.workloads import Gather, GatherNd, ScatterNd

FUNCTIONS = {
    "update": lambda old, new: new,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "max": np.maximum,
    "min": np.minimum,
}
SHAPE = (3, 4, 5, 6)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def inside(index, shape):
    return all(-n <= i < n for i, n in zip(index, shape, strict=False))


def gather(x, indices, axis=0, batch_dims=0):
    if batch_dims:
        pairs = zip(x, indices, strict=True)
        return np.stack([gather(*p, axis - 1, batch_dims - 1) for p in pairs])
    lines = gather_nd(np.moveaxis(x, axis, 0), indices[..., None])
    return np.moveaxis(lines, range(indices.ndim), range(axis, axis + indices.ndim))


def gather_nd(x, indices, batch_dims=0):
    if batch_dims:
        pairs = zip(x, indices, strict=True)
        return np.stack([gather_nd(*p, batch_dims - 1) for p in pairs])
    y = np.zeros(indices.shape[:-1] + x.shape[indices.shape[-1] :], x.dtype)
    for k in np.ndindex(indices.shape[:-1]):
        if inside(index := indices[k].tolist(), x.shape):
            y[k] = x[tuple(index)]
    return y


def scatter_nd(x, indices, updates, function):
    y = x.copy()
    for k in np.ndindex(indices.shape[:-1]):
        if inside(index := tuple(indices[k].tolist()), x.shape):
            y[index] = FUNCTIONS[function](y[index], updates[k])
    return y


def wild(rng, shape, dtype="int32"):
    """Draw indices: many duplicates, some negative, some just or far out of range."""
    info = np.iinfo(dtype)
    choices = [*range(-6, 7), *range(3), *range(3), info.min, info.max]
    choices += [2**32, 2**32 + 1] * (dtype == "int64")
    return rng.choice(np.array([i for i in choices if i >= info.min], dtype), shape)


def check(layer, expected, backend="numpy"):
    assert_same_bits(*execute(layer, backend), expected)


GATHERS = [
    (Gather(), (9,), {}),
    (Gather(axis=-1), (2, 9), {"axis": 3}),
    (Gather(axis=1), (), {"axis": 1}),
    (Gather(axis=2, batch_dims=1), (3, 7), {"axis": 2, "batch_dims": 1}),
    (Gather(axis=2, batch_dims=2), (3, 4), {"axis": 2, "batch_dims": 2}),
    (GatherNd(), (5, 4, 2), {}),
    (GatherNd(), (90, 4), {}),
    (GatherNd(), (2, 0), {}),
    (GatherNd(batch_dims=1), (3, 9, 2), {"batch_dims": 1}),
]


def gathered(case, x, indices):
    descriptor, _, options = GATHERS[case]
    oracle = gather if isinstance(descriptor, Gather) else gather_nd
    return oracle(x, indices, **options)


@pytest.mark.parametrize(
    ("case", "dtype"),
    [(0, "int64"), (1, "int16"), (3, "int32"), (5, "int64"), (8, "uint8")],
)
def test_gathers_on_every_backend(everywhere, rng, case, dtype):
    descriptor, shape, _ = GATHERS[case]
    x, indices = random_tensor(rng, SHAPE, "int8"), wild(rng, shape, dtype)
    expected = encode(gathered(case, decode(x), indices), "int8", **x.parameters)
    check(Layer(descriptor, [x, Tensor(indices)]), expected, everywhere)


@pytest.mark.parametrize("case", range(len(GATHERS)))
def test_gathers_of_every_type(rng, case):
    descriptor, shape, _ = GATHERS[case]
    for dtype in ("bool", "int64", "float16", "bfloat16", "float32"):
        x, indices = rng.integers(0, 3, SHAPE).astype(dtype), wild(rng, shape, "uint32")
        layer = Layer(descriptor, [Tensor(x), Tensor(indices)])
        check(layer, gathered(case, x, indices))


@pytest.mark.parametrize("case", range(len(GATHERS)))
@pytest.mark.parametrize("axis", range(4))
def test_per_axis_gathers(rng, case, axis):
    descriptor, shape, _ = GATHERS[case]
    x, indices = random_tensor(rng, SHAPE, "int8", axis), Tensor(wild(rng, shape))
    real = gathered(case, decode(x), indices.array)
    drawn = parameters(rng, "int8", real.shape)
    y = Tensor(encode(real, "int8", **drawn), **drawn)
    check(Layer(descriptor, [x, indices], [y]), y.array)
    indexed = [[0], [3], [1], [2], [2], [0, 1], [0, 1, 2, 3], [], [1, 2]][case]
    if axis in indexed:
        with pytest.raises(DescriptorError, match="scale cannot be inferred"):
            Layer(descriptor, [x, indices]).workload()
    else:
        work = Layer(descriptor, [x, indices]).workload(backend="numpy")
        (codes,) = work.execute(x.array, indices.array)
        assert_same_bits(work.outputs[0].dequantize(codes), real)


def test_a_constant_table_with_a_zero_point_per_column(everywhere, rng):
    table, indices = random_tensor(rng, (5, 7), "uint8", 1), Tensor(wild(rng, (11,)))
    table.constant = True
    real = gather(decode(table), indices.array)
    expected = encode(real, "uint8", **table.parameters)
    check(Layer(Gather(), [table, indices]), expected, everywhere)


def test_functions_on_every_library(xp, rng):
    x, updates = rng.normal(size=(2, 4, 5)).astype("f4")
    indices = wild(rng, (4, 1))
    a, i, u = (from_numpy(array, xp) for array in (x, indices, updates))
    for actual, expected in [
        (ops.gather(a, i, axis=1, batch_dims=1), gather(x, indices, 1, 1)),
        (ops.gather_nd(a, i), gather_nd(x, indices)),
        (
            ops.scatter_nd(a, indices=i, updates=u, function="sub"),
            scatter_nd(x, indices, updates, "sub"),
        ),
        (a, x.copy()),
    ]:
        assert_same_bits(to_numpy(actual), expected)


def test_floats_equal_torch(rng):
    torch = pytest.importorskip("torch")
    x, updates = rng.integers(-9, 9, (2, 8, 5)).astype("f4")  # Exact in any order.
    rows = rng.integers(0, 8, 8)
    a, i, u = map(torch.from_numpy, (x, rows, updates))
    assert_same_bits(ops.gather(x, rows), a.index_select(0, i).numpy())
    for ours, theirs in {"add": "sum", "max": "amax", "min": "amin"}.items():
        y = ops.scatter_nd(x, indices=rows[:, None], updates=updates, function=ours)
        expected = a.scatter_reduce(0, i[:, None].expand(8, 5), u, theirs)
        assert_same_bits(y, expected.numpy())


@pytest.mark.parametrize("function", FUNCTIONS)
def test_scatters_apply_in_order_on_every_backend(everywhere, rng, function):
    x, updates = (rng.normal(size=s).astype("f4") for s in ((3, 4, 5), (6, 9, 5)))
    indices = wild(rng, (6, 9, 2), "int64")
    layer = Layer(ScatterNd(function=function), [*map(Tensor, (indices, updates, x))])
    check(layer, scatter_nd(x, indices, updates, function), everywhere)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_quantized_scatters(rng, function, zeros, axis):
    # Scales are powers of two, so that the oracle's float sums are exact.
    def tensor(shape, axis):
        drawn = random_tensor(rng, shape, "int8", axis)
        drawn.scale = 2 ** np.round(np.log2(drawn.scale) + rng.integers(-1, 2))
        return drawn

    x, y, updates = tensor((4, 5), axis), tensor((4, 5), axis), tensor((9, 5), axis)
    indices = Tensor(wild(rng, (9, 1)))
    real = scatter_nd(decode(x) * (not zeros), indices.array, decode(updates), function)
    descriptor = ScatterNd(function=function, shape=(4, 5) if zeros else None)
    layer = Layer(descriptor, [indices, updates, x][: 3 - zeros], [y])
    check(layer, encode(real, "int8", **y.parameters))


@pytest.mark.parametrize(
    ("function", "dtype"), [("update", "int8"), ("sub", "int16"), ("mul", "uint8")]
)
def test_quantized_scatters_on_every_backend(everywhere, rng, function, dtype):
    x, y, updates = (random_tensor(rng, (n, 5), dtype) for n in (4, 4, 9))
    inputs = [Tensor(wild(rng, (9, 1))), updates, x]
    assert_same_as_numpy(Layer(ScatterNd(function=function), inputs, [y]), everywhere)


@pytest.mark.parametrize(
    ("function", "dtype", "updates", "expected"),
    [
        ("max", "bool", [False, True, False], True),
        ("add", "float16", [2048, 1, 1], 2050),
        ("add", "int8", [100, 100, -90], 110),
        ("add", "int32", [2**31 - 1, 5, -1], 2**31 - 1),
        ("add", "int32", [2**30, 1, 2], 2**30 + 3),
        ("sub", "int64", [2**62, 1, 0], -(2**62) - 1),
        ("min", "float32", [-1, np.nan, -2], np.nan),
    ],
)
def test_scatters_onto_zeros(everywhere, function, dtype, updates, expected):
    inputs = [Tensor(np.int32([[1], [-1], [1]])), Tensor(np.array(updates, dtype))]
    layer = Layer(ScatterNd(function=function, shape=(2,)), inputs)
    check(layer, np.array([0, expected], dtype), everywhere)


def test_long_quantized_sums_do_not_drift():
    count = 2**20
    updates = Tensor(np.ones(count, "int16"), scale=0.1)
    inputs = [Tensor(np.zeros((count, 1), "int32")), updates]
    y = Tensor(np.int16([2**14]), scale=6.4)
    check(Layer(ScatterNd(function="add", shape=(1,)), inputs, [y]), y.array)


def test_selecting_scatters_pass_on_a_shared_quantization(rng):
    x = described(random_tensor(rng, (4, 5), "int8", 1))
    indices = TensorInfo((4, 1), "int32")
    assert ScatterNd(function="max").infer(indices, x, x) == (x,)
    assert ScatterNd(function="update", shape=(4, 5)).infer(indices, x) == (x,)
    with pytest.raises(DescriptorError, match="scale cannot be inferred"):
        Workload(ScatterNd(function="add"), [indices, x, x])


def test_empty_tensors(everywhere):
    def tensor(*shape):
        return Tensor(np.ones(shape, "int8"), scale=1, zero_point=7)

    none, some = (Tensor(np.zeros((n, 1), "int32")) for n in (0, 2))
    for descriptor, inputs, expected in [
        (Gather(), [tensor(0, 3), some], np.full((2, 1, 3), 7)),
        (GatherNd(), [tensor(4, 3), none], np.zeros((0, 3))),
        (
            ScatterNd(function="min"),
            [none, tensor(0, 3), tensor(4, 3)],
            np.ones((4, 3)),
        ),
        (ScatterNd(function="max", shape=(0,)), [some, tensor(2)], np.zeros(0)),
    ]:
        check(Layer(descriptor, inputs), expected.astype("int8"), everywhere)


X = TensorInfo((4, 5), "float32")


def test_constant_indices_are_checked(everywhere):
    x = Tensor(np.arange(20, dtype="f4").reshape(4, 5))
    ends = Tensor(np.int32([[-4, 4], [3, -5]]), constant=True)
    check(Layer(GatherNd(), [x, ends]), np.float32([4, 15]), everywhere)
    beyond, updates = Constant(np.int32([[0, 4], [4, 0]])), TensorInfo((2,), "float32")
    for descriptor, inputs in [
        (Gather(), [X, beyond]),
        (GatherNd(), [X, beyond]),
        (ScatterNd(function="add"), [beyond, updates, X]),
        (ScatterNd(function="add", shape=(4, 5)), [beyond, updates]),
    ]:
        with pytest.raises(DescriptorError, match="index 4 is outside of an axis of"):
            Workload(descriptor, inputs, backend=everywhere)


def integers(*shape, dtype="int32", **options):
    return TensorInfo(shape, dtype, **options)


@pytest.mark.parametrize(
    ("descriptor", "inputs", "message"),
    [
        (Gather(), [X, X], "indices must be integers"),
        (Gather(), [X, integers(2, dtype="uint64")], "int64 can hold"),
        (Gather(), [X, integers(2, scale=1)], "no scale"),
        (Gather(axis=2), [X, integers(2)], "axes -2 to 1"),
        (Gather(batch_dims=1), [X, integers(4)], "at most 0"),
        (Gather(axis=1, batch_dims=1), [X, integers(3)], "must be equal"),
        (GatherNd(), [X, integers(3)], "at most 2 coordinates"),
        (GatherNd(), [X, integers()], "at most 2 coordinates"),
        (ScatterNd(function="add"), [integers(4, 1), X], "either an input x"),
        (ScatterNd(function="add", shape=(4, 5)), [integers(4, 1), X, X], "either"),
        (ScatterNd(function="add"), [integers(3, 1), X, X], r"shape \(3, 5\)"),
        (ScatterNd(function="add"), [integers(4, 1), integers(4, 5), X], "float32"),
        (
            ScatterNd(function="add", shape=(2,)),
            [integers(4, 1), integers(4, dtype="bool")],
            "'update', 'max', 'min'",
        ),
    ],
)
def test_mistakes_are_refused(descriptor, inputs, message):
    with pytest.raises(
        DescriptorError, match=f"^{type(descriptor).__name__}.*{message}"
    ):
        Workload(descriptor, inputs)
