"""What the compiler's stages make of a function."""

import itertools
import re

import numpy as np
import oracles
import pytest
from helpers import assert_same_bits, python
from stand_in import PTXAS, StandInBackend, assemble

from opsapi import (
    Constant,
    TensorInfo,
    TraceError,
    Workload,
    arrays,
    jit,
    ops,
    workloads,
)
from opsapi.arrays import FLOAT32, INT32, Spec, namespace
from opsapi.backends import CpuBackend, get_backend
from opsapi.compiler import compile_function
from opsapi.compiler.cuda import tiling
from opsapi.compiler.cuda.targets import ARCHITECTURES, CudaTarget
from opsapi.compiler.index import Index, Var, flatten, unflatten
from opsapi.compiler.simplify.fitting import FRACTION_BITS, fit_lines
from opsapi.testing import require

RNG = np.random.default_rng(5)


def softmax(x, axis):
    xp = namespace(x)
    exponentials = xp.exp(x - xp.max(x, axis=axis, keepdims=True))
    return exponentials / xp.sum(exponentials, axis=axis, keepdims=True)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1, 1001), -1),
        ((300, 10), -1),
        ((2, 12, 77, 77), -1),
        ((3, 32_000), -1),
        ((2, 21, 33, 35), 1),
        ((50, 3), 0),
    ],
)
def test_a_softmax_is_one_kernel(compiler, shape, axis):
    x = RNG.normal(0, 3, shape).astype("f4")
    fused = jit(softmax, backend=compiler)
    assert fused.explain(x, axis).startswith("1 kernel(s), 0 bytes of scratch")
    # Rounding x - max, which reaches 32, alone moves a result by 16 ulp.
    np.testing.assert_allclose(
        fused(x, axis), softmax(x.astype("f8"), axis), rtol=32 * 2.0**-23
    )


def test_a_layer_norm_is_one_kernel(compiler):
    def layer_norm(x):
        xp = namespace(x)
        centered = x - xp.mean(x, axis=-1, keepdims=True)
        return centered / xp.sqrt(xp.mean(centered**2, axis=-1, keepdims=True) + 1e-5)

    x = np.float32([[40000, 40001, 40002, 40003]]).repeat(99, axis=0)
    fused = jit(layer_norm, backend=compiler)
    assert fused.explain(x).startswith("1 kernel(s), 0 bytes of scratch")
    assert_same_bits(fused(x), layer_norm(x))


@pytest.mark.parametrize("depthwise", [False, True], ids=["dense", "depthwise"])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("channels", [3, 40])
@pytest.mark.parametrize("spelling", ["primitives", "slices"])
def test_a_padded_int8_convolution_stores_no_windows(
    compiler, depthwise, stride, channels, spelling
):
    x = RNG.integers(-128, 128, (2, 13, 11, channels), "int8")
    weights = RNG.integers(
        -127, 128, (3, 3, channels) if depthwise else (24, 3, 3, channels), "int8"
    )
    accumulators = oracles.convolution(x, weights, -7, stride, 1, depthwise=depthwise)
    _, rows, columns, _ = accumulators.shape

    def with_primitives(x):
        x = arrays.windows(
            arrays.windows(x, axis=1, size=3, step=stride), axis=2, size=3, step=stride
        )
        w = np.moveaxis(weights, -1, -3)[None, None, None]
        if depthwise:
            return arrays.dot(x, w, axes=(4, 5), dtype=INT32)
        return arrays.dot(x[:, :, :, None], w, axes=(4, 5, 6), dtype=INT32)

    def with_slices(x):
        total = 0
        for i, j in itertools.product(range(3), repeat=2):
            part = x[:, i::stride, j::stride][:, :rows, :columns]
            total = total + (
                part * weights[i, j] if depthwise else part @ weights[:, i, j].T
            )
        return total

    def convolve(x):
        padded = arrays.pad(
            arrays.astype(x, INT32) + 7, widths=[(0, 0), (1, 1), (1, 1), (0, 0)]
        )
        total = (with_primitives if spelling == "primitives" else with_slices)(padded)
        return ops.quantize(
            arrays.astype(total, FLOAT32), dtype="int8", scale=900, zero_point=4
        )

    fused = jit(convolve, backend=compiler)
    # At most the image is kept, with its halo; and between nine products, their sums.
    allowed = {2 * 15 * 13 * channels, *[accumulators.size] * (spelling == "slices")}
    for shape in re.findall(r"scratch\d+: \w+\[(.*)\]", fused.explain(x)):
        assert np.prod([int(n) for n in shape.split(",")]) in allowed
    assert_same_bits(
        fused(x), oracles.encode(accumulators.astype("f4"), "int8", 900, 4)
    )


def test_bytes_become_bytes_without_floats(compiler):
    info = TensorInfo((9, 40), "int8", scale=0.0517, zero_point=3)
    slopes = Constant(RNG.uniform(-1, 1, 40).astype("f4"))
    assert (
        "float32" not in Workload(workloads.Prelu(), [info, slopes], [info]).explain()
    )


def test_scratch_is_shared_by_lifetime():
    def smooth(x):
        for _ in range(10):
            x = namespace(x).exp(-(x[1:] + x[:-1]))
        return x

    x = np.ones(100_000, "f4")
    kernels, _, scratch, *_ = (
        jit(smooth, backend=CpuBackend(threads=1)).explain(x).split()
    )
    assert int(kernels) > 3
    assert int(scratch) < 2.01 * x.nbytes


@pytest.mark.skipif(not PTXAS, reason="ptxas is not installed")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_ptx_assembles_for_every_architecture(architecture):
    specs = [Spec((2**26, 100), np.dtype("float16"))]  # It needs 64-bit indices.
    program = compile_function(
        lambda x: [softmax(x, -1)], specs, {}, CudaTarget(architecture)
    )
    assert f".target sm_{architecture}".encode() in program.code
    assemble(program.code, architecture)


@pytest.mark.parametrize("seed", range(20))
def test_index_arithmetic_equals_integer_arithmetic(seed):
    rng = np.random.default_rng(seed)
    variables = [Var(name, int(rng.integers(2, 14))) for name in "abc"]
    grid = dict(zip(variables, np.indices([v.extent for v in variables]), strict=True))
    pool = [(v.index, grid[v]) for v in variables]
    for _ in range(150):
        (a, x), (b, y) = (pool[rng.integers(len(pool))] for _ in range(2))
        n, k = int(rng.choice([1, 2, 3, 4, 6, 8, 12])), int(rng.integers(-9, 9))
        index, values = [
            (a * n + b, x * n + y),
            (a * k + n, x * k + n),
            (a // n, x // n),
            (a % n, x % n),
            (a.at_most(k * n), np.minimum(x, k * n)),
            ((a // n % 3 * n + a % n + b).recombined(), x % (3 * n) + y),
        ][rng.integers(6)]
        assert np.all(index.evaluate(grid) == values)
        assert index.bounds[0] <= values.min() <= values.max() <= index.bounds[1]
        assert (
            np.all(np.gcd(values, index.divisor) == index.divisor) or index == Index()
        )
        pool.append((index, values))


def test_a_reshape_of_a_reshape_is_no_arithmetic():
    flat = Var("i", 360).index
    assert flatten(unflatten(flat, (3, 4, 5, 6)), (3, 4, 5, 6)) == flat


def test_a_line_is_found_wherever_there_is_one():
    x = np.arange(-128, 128)
    slopes = RNG.normal(size=(2000, 1)) * 10 ** RNG.uniform(-3, 1.3, (2000, 1))
    table = np.clip(np.floor(slopes * x + RNG.uniform(-200, 200, (2000, 1))), -128, 127)
    a, b = fit_lines(x, table, True, (-128, 127))
    assert np.array_equal(
        np.clip((a[:, None] * x + b[:, None]) >> FRACTION_BITS, -128, 127), table
    )
    assert fit_lines(x, abs(x)[None] // 2, True, (-128, 127)) is None


def test_code_loads_in_a_fragmented_address_space():
    """Sections of one object file that land over 2 GB apart would abort the process."""
    code = """
import ctypes, mmap, numpy as np, opsapi
x, page = np.ones(99, "f4"), mmap.PAGESIZE
opsapi.jit(abs)(x)
space = mmap.mmap(-1, 100 << 32, mmap.MAP_PRIVATE, mmap.PROT_READ)
start = np.frombuffer(space, "u1").ctypes.data
for k in range(1, 100):
    hole = ctypes.c_void_p(start + (k << 32))
    ctypes.CDLL(None).munmap(hole, ctypes.c_size_t(page))
plugs = [mmap.mmap(-1, page)]
while np.frombuffer(plugs[-1], "u1").ctypes.data > start + len(space):
    plugs.append(mmap.mmap(-1, page))
print(all(opsapi.jit(lambda x: x * 1.5 + k)(x)[0] == 1.5 + k for k in range(20)))
"""
    assert python(code).strip() == "True"


@pytest.mark.parametrize(
    "backend", ["cuda", StandInBackend()], ids=["cuda", "cuda-stand-in"]
)
@pytest.mark.parametrize("seed", range(40))
def test_gpu_threads_that_take_several_vectors(backend, seed, monkeypatch):
    """That takes millions of elements, unless the card is said to be tiny."""
    require("cuda", get_backend(backend).unavailable())
    monkeypatch.setattr(tiling, "_THREADS_TO_FILL", 1)
    monkeypatch.setenv("OPSAPI_CACHE_DIR", "")
    rng = np.random.default_rng(seed)
    channels = int(rng.choice([1, 3, 8, 37]))
    rows = int(rng.choice([5, 1500]) * 37 // channels)
    x = rng.integers(-9, 9, (2 * rows + 1, 47, channels)).astype(
        rng.choice(["i1", "i2", "f4"])
    )

    def function(x):
        options = {"block_shape": (2,), "padding": ((1, 0),), "layout": "NHWC"}
        scaled = x * np.arange(channels).astype(x.dtype)
        return ops.space_to_batch_nd(x, **options) if seed % 2 else scaled[seed % 4 :]

    assert_same_bits(jit(function, backend=backend)(x), function(x))


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(2, 67, 130), (3, 131, 17), (1, 20, 64)])
def test_transposing_in_blocks(compiler, dtype, shape):
    x = RNG.integers(-99, 99, shape).astype(dtype)
    assert_same_bits(jit(lambda x: x.mT + 1, backend=compiler)(x), x.mT + 1)


def test_a_scan_keeps_its_body(compiler):
    def running_totals(x):
        def step(state, slices):
            return [state[0] + slices[0]], [state[0]]

        return arrays.scan(step, [x[0]], [x])

    x = RNG.integers(-99, 99, (301, 70), "int32")
    fused = jit(running_totals, backend=compiler)
    assert int(fused.explain(x).split()[0]) <= 4
    ((last,), (before,)), totals = fused(x), x[0] + x.cumsum(0, "int32")
    assert_same_bits(last, totals[-1])
    assert_same_bits(before, totals - x)


def test_scans_do_not_nest():
    def outer(x):
        def inner(state, _):
            return arrays.scan(lambda s, _: ([s[0] + state[0]], []), state, length=2)

        return arrays.scan(inner, [x], length=2)

    with pytest.raises(TraceError, match="inside another"):
        jit(outer)(np.ones(3))


@pytest.mark.parametrize("seed", range(8))
def test_two_bytes_become_a_byte_on_every_pair(compiler, seed):
    """Each pair has a vector to itself, so no neighbour forces the full computation."""
    rng = np.random.default_rng(seed)
    a, b, c = np.float32(rng.uniform(-2, 2, 3) if seed else [0.5, 0.5, 1]).tolist()
    pairs = np.zeros((2, 65536, 64), "int8")
    pairs[..., 0] = np.indices((256, 256)).reshape(2, -1)

    def blend(x, y):
        x, y = (arrays.astype(v, FLOAT32) for v in (x, y))
        return ops.quantize(x * a + y * b, dtype="uint8", scale=abs(c), zero_point=99)

    assert_same_bits(jit(blend, backend=compiler)(*pairs), blend(*pairs))


def test_reshapes_and_nested_concatenations_copy_nothing(compiler):
    def framed(x, rows):
        xp = namespace(x)
        tall = xp.concat([x[1:2], x, x[-2:-1]])
        picked = xp.take(xp.reshape(x, (-1, 10)), rows, axis=0)
        return xp.reshape(xp.concat([tall[:, 1:2], tall], axis=1), -1), picked

    x, rows = RNG.normal(size=(30, 40)), np.int32([5])
    fused = jit(framed, backend=compiler)
    assert int(fused.explain(x, rows).split()[2]) < x.nbytes // 10
    for actual, expected in zip(fused(x, rows), framed(x, rows), strict=True):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("length", [7, 40, 1000])
def test_a_table_of_bytes(compiler, length):
    table = RNG.permutation(256).astype("uint8")
    picks = RNG.integers(0, 256, length, "uint8")
    assert_same_bits(
        jit(lambda x: arrays.lookup(table, x), backend=compiler)(picks), table[picks]
    )


@pytest.mark.parametrize("shape", [(300, 128), (2000, 21), (9, 3)])
@pytest.mark.parametrize("constant", [True, False])
def test_the_order_of_a_dot_product_does_not_depend_on_the_batch(
    compiler, shape, constant
):
    x = RNG.normal(size=(7, shape[0])).astype("f4")
    weights = RNG.normal(size=shape).astype("f4")
    product = jit(lambda x, w: x @ (weights if constant else w), backend=compiler)
    assert_same_bits(product(x[2:3], weights), product(x, weights)[2:3])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ptx_rounds_every_step(dtype):
    """Without .rn the driver may fuse a multiplication and an addition."""

    def function(x, y):
        return [namespace(x).sqrt(x * y + x) / (y - x) + 1 / x + y / 3]

    specs = [Spec((999,), np.dtype(dtype))] * 2
    ptx = compile_function(function, specs, {}, CudaTarget(90)).code.decode()
    kinds = set(re.findall(r"\b(\w+)([.\w]*)\.f(?:32|64)\s", ptx))
    rounded = {name for name, mode in kinds if mode == ".rn"}
    assert rounded - {"rcp"} == {"add", "sub", "mul", "div", "sqrt"}
    assert not {name for name, mode in kinds if mode != ".rn"} & {*rounded, "fma"}


@pytest.mark.parametrize("rows", [4 * 21_824, 16 * 21_824, 2**14, 2**21])
def test_partial_sums_of_partial_sums(compiler, rows):
    """Each round of partial sums needs loop variables of its own."""
    x = RNG.integers(-99, 99, (rows, 3), "int8")
    total = jit(lambda x: namespace(x).sum(x, axis=0, dtype="int32"), backend=compiler)
    assert_same_bits(total(x), x.sum(0, "int32"))


def test_a_trace_inside_a_trace_leaves_its_scans_apart():
    def running(x):
        return arrays.scan(lambda s, v: ([s[0] + v[0]], s), [x[0, ...]], [x])[1][0]

    def twice(x):
        first = running(x)
        jit(lambda y: y + 1)(np.ones(2, "int32"))
        return running(first[::-1, ...])

    x = np.arange(15, dtype="int32").reshape(5, 3)
    assert_same_bits(jit(twice)(x), twice(x))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_byte_times_a_table_of_itself_is_one_table(compiler, dtype):
    table = np.random.default_rng(0).integers(-128, 128, 256).astype("int8")

    def swish(x):
        xp = arrays.namespace(x)
        gate = arrays.lookup(table, xp.astype(x, xp.uint8))
        real = xp.astype(x, xp.float32) * xp.astype(gate, xp.float32) / 300
        return xp.astype(xp.clip(xp.round(real), -128, 127), xp.int8)

    x, compiled = np.arange(256).astype(dtype), jit(swish, backend=compiler)
    assert_same_bits(compiled(x), swish(x))
    assert "float32" not in compiled.explain(x)
