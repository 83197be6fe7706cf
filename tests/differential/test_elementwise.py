"""Binary operators and comparisons against the real runtimes."""

import numpy as np
import pytest

from benchmarks.operators.elementwise import COMPARISONS
from benchmarks.tflite_model import Tensor
from differential import compare, ours, theirs
from differential.pointwise import (
    TYPES,
    assert_not_copied,
    assert_refused,
    broadcast_shapes,
    codes,
    layer_of,
    tensor,
    with_output,
)
from opsapi.workloads import Comparison, ElementwiseBinary

SIGNED, INT8 = ("int8", "int16"), ("int8",)
FUSING = ("add", "sub", "mul", "div")

# The types that LiteRT and TensorFlow Lite Micro have kernels for.
KERNELS = {
    **dict.fromkeys(["add", "sub", "mul", "maximum", "minimum"], (TYPES, SIGNED)),
    "div": (TYPES, INT8),
    "squared_difference": (INT8, SIGNED),
    "power": ((), ()),
    **dict.fromkeys(COMPARISONS, (TYPES, INT8)),
}


def cases(present):
    return [
        (runtime, name, dtype)
        for runtime in ("litert", "xnnpack", "tflm")
        for name, (litert, tflm) in KERNELS.items()
        for dtype in TYPES
        if (dtype in (tflm if runtime == "tflm" else litert)) == present
        # This kernel is there, but never reads the scales.
        and (runtime, name, dtype) != ("tflm", "greater", "int16")
        # This one has no one answer: see the test of position.
        and (runtime, name, dtype) != ("xnnpack", "add", "int16")
    ]


def operands(rng, dtype):
    shapes = broadcast_shapes(rng)
    return [tensor(rng, s, dtype) for s in shapes[:: rng.choice([1, -1])]]


def draw(rng, name, dtype):
    a, b = operands(rng, dtype)
    if name in COMPARISONS:
        return _comparison(rng, name, a, b)
    fields = {}
    if name in FUSING:
        fields["activation"] = rng.choice(
            ["none"] * 3 + ["relu", "relu6", "relu_n1_to_1"]
        )
    descriptor = ElementwiseBinary(operation=name, **fields)
    if name in ("maximum", "minimum"):  # These kernels ignore the quantization.
        b = Tensor(b.array, **a.parameters)
        return with_output(rng, descriptor, [a, b], **a.parameters)
    if name == "div":
        return _division(rng, descriptor, a, b)
    return with_output(rng, descriptor, [a, b])


def _division(rng, descriptor, a, b):
    """Keep results between half a step and 2**28 steps. Beyond, LiteRT fails."""
    b.array[b.array == b.zero_point] += 1
    layer = with_output(rng, descriptor, [a, b])
    steps = a.scale / b.scale / layer.outputs[0].scale * np.iinfo(a.array.dtype).max
    nearest = int(steps / 2**28) + 1
    b.array[np.abs(b.array.astype(int) - b.zero_point) < nearest] = (
        b.zero_point + nearest
    )
    largest = np.abs(b.array.astype(int) - b.zero_point).max() * b.scale
    least = int(largest * layer.outputs[0].scale / a.scale / 2) + 1
    if a.zero_point + least > np.iinfo(a.array.dtype).max:
        return _division(rng, descriptor, *operands(rng, a.array.dtype))
    a.array[np.abs(a.array.astype(int) - a.zero_point) < least] = a.zero_point + least
    return layer


def _comparison(rng, name, a, b):
    """Make real values that are equal or close."""
    if a.array.itemsize == 2 and "equal" not in (name, name.removeprefix("not_")):
        b.scale = a.scale  # LiteRT orders int16 by its codes.
    if a.array.shape == b.array.shape:
        close = (a.array.astype(int) - a.zero_point) * a.scale / b.scale + b.zero_point
        close, info = close + rng.normal(0, 0.5, close.shape), np.iinfo(a.array.dtype)
        b.array = np.clip(np.rint(close), info.min, info.max).astype(info.dtype)
    return with_output(rng, Comparison(operation=name), [a, b])


@pytest.mark.parametrize(("runtime", "name", "dtype"), cases(present=True))
def test_same_integers(runtime, name, dtype):
    compare(runtime, lambda rng: draw(rng, name, dtype))


@pytest.mark.parametrize(("runtime", "name", "dtype"), cases(present=False))
def test_missing_kernels_fall_back(runtime, name, dtype):
    layer = draw(np.random.default_rng(0), name, dtype)
    assert_refused(runtime, layer, "armnn" if runtime == "litert" else "litert")


@pytest.mark.parametrize("runtime", ["litert", "xnnpack", "tflm"])
@pytest.mark.parametrize("name", ["add", "sub"])
def test_int16_with_powers_of_two(runtime, name):
    def shifted(rng):
        shape, scale = broadcast_shapes(rng)[0], 2.0 ** rng.integers(-15, -8)
        inputs = [tensor(rng, shape, "int16") for _ in range(2)]
        for x, bits in zip(inputs, rng.permutation([0, rng.integers(5)]), strict=True):
            x.scale = scale / 2**bits
        descriptor = ElementwiseBinary(operation=name, shift_int16=True)
        return with_output(rng, descriptor, inputs, scale=scale)

    compare(runtime, shifted)


@pytest.mark.parametrize("name", ["add", "sub", "mul"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_xnnpack_at_the_ends_of_its_ratios(name, dtype):
    def at_an_end(rng):
        a, b = operands(rng, dtype)
        least = 2.0**-16 if name == "mul" else 2.0**-10
        ratio = rng.choice([least, 1.1 * least, 0.9 * least, 230, 256 - 2**-16])
        a.scale = float(np.float32(ratio))
        b.scale = 1.0 if name == "mul" else 0.25
        return with_output(rng, ElementwiseBinary(operation=name), [a, b], scale=1.0)

    compare("xnnpack", at_an_end)


def test_where_position_matters_xnnpack_follows_litert():
    def add(a, b):
        inputs = [codes(a, "int16", 3.49085e-5), codes(b, "int16", 2**-14)]
        y = codes(a, "int16", 2**-16)
        return layer_of(ElementwiseBinary(operation="add"), inputs, y)

    a, b = np.random.default_rng(0).integers(-4000, 4000, (2, 2**18))
    expected = theirs("litert", add(a, b))
    np.testing.assert_array_equal(ours("xnnpack", add(a, b)), expected)
    unlike = np.flatnonzero(theirs("xnnpack", add(a, b))[0] != expected[0])
    if not unlike.size:
        pytest.skip("this build of LiteRT rounds alike in its vectors and after them")
    repeated = add([a[unlike[0]]] * 67, [b[unlike[0]]] * 67)
    assert len(np.unique(theirs("xnnpack", repeated))) == 2


@pytest.mark.parametrize("name", ["add", "sub"])
@pytest.mark.parametrize(
    "scales", [(0.02, 0.031, 0.043), (0.5, 0.5, 1), (1, 1, 2**-14), (0.1, 1e-5, 0.2)]
)
def test_every_pair_of_bytes(name, scales):
    every = np.arange(-128, 128)
    a, b, y = (
        codes(values, scale=scale, zero_point=3)
        for values, scale in zip(
            [every[:, None], every, every[:, None] & every], scales, strict=True
        )
    )
    layer = layer_of(ElementwiseBinary(operation=name), [a, b], y)
    for backend in ("numpy", "cpu"):
        np.testing.assert_array_equal(
            ours("litert", layer, backend), theirs("litert", layer)
        )


@pytest.mark.parametrize(
    ("runtime", "name"),
    [("litert", name) for name in (*KERNELS, "floor_div")]
    + [("tflm", name) for name in KERNELS if name != "power"],
)
def test_plain_integers(runtime, name):
    def plain(rng):
        most = {"power": 9, "mul": 2**15, "squared_difference": 2**14}.get(name, 2**30)
        a, b = (rng.integers(-most, most, s, "int32") for s in broadcast_shapes(rng))
        b = np.abs(b) if name == "power" else b >> int(rng.integers(30)) | 1
        kind = Comparison if name in COMPARISONS else ElementwiseBinary
        y = np.zeros(a.shape, bool if name in COMPARISONS else "int32")
        return layer_of(kind(operation=name), [Tensor(a), Tensor(b)], Tensor(y))

    compare(runtime, plain)


FAULTS = {
    "a tiny quotient": (
        ("litert", "xnnpack", "tflm"),
        ElementwiseBinary(operation="div"),
        [codes([0]), codes([100])],
        codes([0]),
    ),
    "a huge quotient": (
        ("litert", "xnnpack"),
        ElementwiseBinary(operation="div"),
        [codes([30000], "int16"), codes([1], "int16")],
        codes([32767], "int16", 1e-5),
    ),
    "a maximum of two scales": (
        ("litert", "xnnpack", "tflm"),
        ElementwiseBinary(operation="maximum"),
        [codes([5]), codes([4], scale=2)],
        codes([8]),
    ),
    "floor_div of codes": (
        ("litert", "xnnpack"),
        ElementwiseBinary(operation="floor_div"),
        [codes([9], scale=2), codes([4])],
        codes([4]),
    ),
    "int16 in order": (
        ("litert", "xnnpack", "tflm"),
        Comparison(operation="greater"),
        [codes([5, 1], "int16", 0.5), codes([6, 9], "int16", 0.25)],
        Tensor(np.array([True, False])),
    ),
    "a comparison at a large scale": (
        ("litert", "xnnpack"),
        Comparison(operation="greater"),
        [codes([5], scale=2), codes([6], scale=0.5)],
        Tensor(np.array([True])),
    ),
    "a sum beyond 16 bits": (
        ("xnnpack",),
        ElementwiseBinary(operation="add"),
        [codes([127] * 32, scale=300), codes([0] * 32)],
        codes([127] * 32),
    ),
    "a product at the end of 16 bits": (
        ("xnnpack",),
        ElementwiseBinary(operation="mul"),
        [codes([127] * 32, scale=300), codes([1] * 32)],
        codes([127] * 32, zero_point=1),
    ),
    "a large output multiplier": (
        ("litert", "xnnpack"),
        ElementwiseBinary(operation="sub"),
        [codes([5, 1, 0]), codes([5, 0, 1])],
        codes([0, 127, -128], scale=2**-20),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_not_copied(fault):
    runtimes, descriptor, inputs, right = FAULTS[fault]
    assert_not_copied(runtimes, layer_of(descriptor, inputs, right))
