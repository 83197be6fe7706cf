"""Functions of one input, and Prelu, against the real runtimes."""

import ctypes
import platform

import numpy as np
import pytest

from benchmarks.tflite_model import Tensor
from differential import OUTPUTS, compare
from differential.pointwise import (
    TYPES,
    assert_not_copied,
    assert_refused,
    broadcast_shapes,
    codes,
    layer_of,
    shape,
    tensor,
    with_output,
)
from opsapi.ops.fixed_point import fdlibm
from opsapi.workloads import Activation, ElementwiseUnary, Prelu

BYTES, SIGNED, INT8 = ("int8", "uint8"), ("int8", "int16"), ("int8",)

# Each function, and the types that LiteRT and TensorFlow Lite Micro have kernels for.
FUNCTIONS = {
    "sigmoid": (Activation(function="sigmoid"), TYPES, SIGNED),
    "tanh": (Activation(function="tanh"), TYPES, SIGNED),
    "relu": (Activation(function="relu"), TYPES, SIGNED),
    "relu6": (Activation(function="bounded_relu", upper=6), TYPES, SIGNED),
    "relu_n1_to_1": (Activation(function="bounded_relu", lower=-1, upper=1), BYTES, ()),
    "relu_0_to_1": (Activation(function="bounded_relu", upper=1), BYTES, ()),
    "leaky_relu": (None, TYPES, SIGNED),
    "elu": (Activation(function="elu"), INT8, INT8),
    "hard_swish": (Activation(function="hard_swish"), BYTES, INT8),
    "gelu": (Activation(function="gelu"), TYPES, ()),
    "gelu_tanh": (Activation(function="gelu", approximate=True), TYPES, ()),
    "square": (Activation(function="square"), (), ()),
    "abs": (ElementwiseUnary(operation="abs"), SIGNED, SIGNED),
    "sqrt": (ElementwiseUnary(operation="sqrt"), SIGNED, ()),
    "rsqrt": (ElementwiseUnary(operation="rsqrt"), SIGNED, SIGNED),
    "exp": (ElementwiseUnary(operation="exp"), SIGNED, ()),
    "log": (ElementwiseUnary(operation="log"), SIGNED, ()),
    "neg": (ElementwiseUnary(operation="neg"), SIGNED, ()),
    "sin": (ElementwiseUnary(operation="sin"), (), ()),
    "ceil": (ElementwiseUnary(operation="ceil"), (), ()),
    "floor": (ElementwiseUnary(operation="floor"), (), ()),
    "prelu": (Prelu(), TYPES, SIGNED),
}
SPANNING = {
    ("sigmoid", "int8"): (1 / 256, -128),
    ("sigmoid", "uint8"): (1 / 256, 0),
    ("tanh", "int8"): (1 / 128, 0),
    ("tanh", "uint8"): (1 / 128, 128),
}


def require_glibc():
    name, version = platform.libc_ver()
    if name != "glibc" or tuple(map(int, version.split(".")[:2])) >= (2, 41):
        pytest.skip("the runtimes' tables follow the C library, and ours glibc 2.36")


@pytest.mark.parametrize("name", ["expm1f", "tanhf", "erfcf"])
def test_functions_of_the_c_library(name):
    require_glibc()
    signature = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)
    in_c, rng = signature((name, ctypes.CDLL(None))), np.random.default_rng(0)
    x = np.float32(rng.normal(0, 3, OUTPUTS) * rng.choice([1e-4, 1, 1, 9], OUTPUTS))
    x = -np.abs(x) if name == "expm1f" else x
    assert getattr(fdlibm, name)(x).tolist() == list(map(in_c, x.tolist()))


def cases(present):
    return [
        (runtime, name, dtype)
        for runtime in ("litert", "xnnpack", "tflm")
        for name, (_, litert, tflm) in FUNCTIONS.items()
        for dtype in TYPES
        if (dtype in (tflm if runtime == "tflm" else litert)) == present
    ]


def draw(rng, runtime, name, dtype):
    descriptor, x = FUNCTIONS[name][0], tensor(rng, shape(rng), dtype)
    if name in ("sigmoid", "tanh"):
        return _sigmoid(rng, name, x)
    if name == "prelu":
        full, part = broadcast_shapes(rng)
        alpha = tensor(rng, part, "int8" if dtype == "int16" else dtype, spread=1.5)
        return with_output(rng, descriptor, [tensor(rng, full, dtype), alpha])
    if name == "leaky_relu":
        alpha = rng.choice([rng.uniform(-2, 2), rng.uniform(0, 0.01), 0.25, -0.5, 0.2])
        descriptor = Activation(function=name, alpha=float(np.float32(alpha)))
    if name in ("sqrt", "rsqrt") or (name, dtype) == ("log", "int16"):
        # Below zero LiteRT refuses a root, and its int16 tables overflow near it.
        least = x.zero_point + (128 if dtype == "int16" and name != "sqrt" else 0)
        x.array = rng.integers(least, np.iinfo(dtype).max + 1, x.array.shape, dtype)
    if name == "neg":
        x = Tensor(np.maximum(x.array, np.iinfo(dtype).min + 1), x.scale)
    if name == "neg" or (runtime, name) == ("tflm", "relu6"):
        # These kernels ignore the output's quantization.
        return with_output(rng, descriptor, [x], **x.parameters)
    layer = with_output(rng, descriptor, [x])
    if name == "hard_swish":  # Put the multiplier at a tie of its 16 bits.
        fraction, exponent = np.frexp(x.scale / layer.outputs[0].scale)
        ratio = (np.floor(fraction * 2**15) + 0.5) * 2.0 ** (exponent - 15)
        layer.outputs[0].scale = float(np.float32(x.scale / ratio))
    return layer


def _sigmoid(rng, name, x):
    scale, zero_point = SPANNING.get((name, x.array.dtype.name), (2**-15, 0))
    if x.array.itemsize == 2:
        x.scale = rng.choice([x.scale, x.scale, 2**-12, 2**-11, 2**-12 * 1.0005])
    elif rng.random() < 0.75:  # Make one code's result a tie.
        result = (rng.integers(1, 255) + 0.5) / 256
        real = abs(np.log(result / (1 - result))) / (2 if name == "tanh" else 1)
        x.scale = real / rng.integers(5, 80)
    x.scale = float(np.float32(x.scale))
    return with_output(rng, FUNCTIONS[name][0], [x], scale=scale, zero_point=zero_point)


@pytest.mark.parametrize(("runtime", "name", "dtype"), cases(present=True))
def test_same_integers(runtime, name, dtype):
    if name in ("tanh", "elu", "gelu", "gelu_tanh"):
        require_glibc()
    compare(runtime, lambda rng: draw(rng, runtime, name, dtype))


@pytest.mark.parametrize(("runtime", "name", "dtype"), cases(present=False))
def test_missing_kernels_fall_back(runtime, name, dtype):
    layer = draw(np.random.default_rng(0), runtime, name, dtype)
    # Rectifiers are one family, which goes by the rule of those that have kernels.
    follows_armnn = runtime == "litert" and not name.startswith("relu")
    assert_refused(runtime, layer, "armnn" if follows_armnn else "litert")


LITERT = ("litert", "xnnpack")
FAULTS = {
    "neg ignores the quantization": (
        LITERT,
        ElementwiseUnary(operation="neg"),
        [codes([3, -128], zero_point=1)],
        codes([-2, 127]),
    ),
    "relu6 ignores the output's": (
        ("tflm",),
        Activation(function="bounded_relu", upper=6),
        [codes([3, 9])],
        codes([6, 12], scale=0.5),
    ),
    "tanh ignores the output's": (
        ("tflm",),
        Activation(function="tanh"),
        [codes([100], scale=0.1)],
        codes([10], scale=0.1),
    ),
    "slopes per channel": (
        LITERT,
        Prelu(),
        [codes([-40, -40]), codes([64, 64], scale=[1 / 128, 1 / 256], axis=0)],
        codes([-20, -10]),
    ),
    "the root of a negative number": (
        LITERT,
        ElementwiseUnary(operation="sqrt"),
        [codes([-4, 4])],
        codes([7, 9], zero_point=7),
    ),
    "a table that overflows": (
        LITERT,
        ElementwiseUnary(operation="exp"),
        [codes([32000], "int16", 0.01)],
        codes([32767], "int16"),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_not_copied(fault):
    runtimes, descriptor, inputs, right = FAULTS[fault]
    assert_not_copied(runtimes, layer_of(descriptor, inputs, right))
