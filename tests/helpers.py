"""Making test data, running workloads on it, and comparing bits."""

import ctypes
import mmap
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from benchmarks.layer import described as info_of
from benchmarks.tflite_model import Tensor
from opsapi import Constant, TensorInfo, Workload
from opsapi.backends import get_backend

ROOT = Path(__file__).parent.parent
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = ["float32", "float16", "bfloat16"]
INTEGERS = ["uint8", "int8", "int16", "int32"]


def parameters(rng, dtype, shape, axis=None, spread=4.0):
    """Return a random quantization that covers about ``spread`` on each side."""
    if dtype in FLOATS:
        return {}
    info, count = np.iinfo(dtype), None if axis is None else shape[axis]
    scale = rng.uniform(0.7, 1.5, count) * spread / min(2 ** (info.bits - 1), 2**20)
    zero_point = rng.integers(-20, 20, count) + (128 if dtype == "uint8" else 0)
    return {"scale": np.float32(scale), "zero_point": zero_point, "axis": axis}


def random_tensor(rng, shape, dtype, axis=None):
    if dtype in FLOATS:
        return Tensor(np.asarray(rng.normal(0, 2, shape), np.float32).astype(dtype))
    low, high = max(np.iinfo(dtype).min, -(2**20)), min(np.iinfo(dtype).max, 2**20)
    codes = rng.integers(low, high, shape, dtype, endpoint=True)
    return Tensor(codes, **parameters(rng, dtype, shape, axis))


def run(descriptor, variables, constants=(), output=None, *, backend):
    """Execute a workload whose inputs are these tensors, the constant ones last."""
    types = [t.array.dtype for t in (*variables, *constants)]
    _skip_missing_types(backend, [*types, output and output.dtype])
    inputs = [
        *map(info_of, variables),
        *(Constant(t.array, **t.parameters) for t in constants),
    ]
    work = Workload(descriptor, inputs, output and [output], backend=backend)
    (result,) = work.execute(*(t.array for t in variables))
    assert type(result) is np.ndarray
    return result


def assert_same_bits(actual, expected):
    """Require equal types, shapes and values, with signs of zeros. NaN equals NaN."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(
        np.signbit(actual[numbers]), np.signbit(expected[numbers])
    )


def assert_within_steps(actual, expected, steps):
    """Require results at most so many codes, or representable floats, apart."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.kind not in "iu":
        np.testing.assert_array_equal(actual != actual, expected != expected)
        numbers = expected == expected
        actual, expected = (_in_order(x[numbers]) for x in (actual, expected))
    distance = np.abs(actual.astype(object) - expected.astype(object))
    assert np.max(distance, initial=0) <= steps


def _in_order(floats):
    bits = floats.view(f"i{floats.itemsize}")
    return np.where(bits < 0, np.iinfo(bits.dtype).min - bits, bits)


def python(code, *arguments, **options):
    """Run a new interpreter that can import opsapi, and return what it prints."""
    source = [str(code)] if isinstance(code, Path) else ["-c", code]
    done = subprocess.run(
        [sys.executable, *source, *arguments],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def execute(layer, backend, profile="armnn"):
    """Run a `benchmarks.layer.Layer`, and return the tuple of its results."""
    tensors = [*layer.operands, *(layer.outputs or ())]
    _skip_missing_types(backend, [np.asarray(t.array).dtype for t in tensors])
    return layer.workload(backend=backend, arithmetic=profile).execute(*layer.arguments)


def assert_same_as_numpy(layer, backend, profile="armnn"):
    pairs = zip(
        execute(layer, backend, profile), execute(layer, "numpy", profile), strict=True
    )
    for actual, expected in pairs:
        assert_same_bits(actual, expected)


def _skip_missing_types(backend, dtypes):
    strict = get_backend(backend).library == "array_api_strict"
    if strict and any(dtype in ("float16", BFLOAT16) for dtype in dtypes):
        pytest.skip("the array API has no 16-bit floats")


def fenced(x, at_end):
    """Copy an array next to a page that kills the process if it is touched."""
    page = mmap.PAGESIZE
    room = x.nbytes + -x.nbytes % page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (room - x.nbytes) * at_end
    copy = memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def apply(descriptor, *arrays, backend):
    """Execute a descriptor on plain arrays, or None. One result comes back alone."""
    inputs = [None if x is None else TensorInfo(x.shape, x.dtype) for x in arrays]
    work = Workload(descriptor, inputs, backend=backend)
    results = work.execute(*(np.asarray(x) for x in arrays if x is not None))
    return results[0] if len(results) == 1 else results
