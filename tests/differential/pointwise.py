"""Random quantized layers of elementwise operators, many of them with ties."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_same_bits

from benchmarks.layer import Layer, described, random_tensor
from benchmarks.operators.elementwise import in_tflite
from benchmarks.tflite_model import Tensor
from differential import OUTPUTS, Aborted, Refused, ours, theirs

TYPES = ("int8", "uint8", "int16")


def shape(rng):
    size = 1000 if OUTPUTS < 10**5 else 12000
    leading = rng.integers(1, 6, rng.integers(0, 4)).tolist()
    return (*leading, int(rng.integers(size // 2, size) // np.prod(leading)))


def broadcast_shapes(rng):
    full = shape(rng)
    if rng.random() < 0.5:
        return full, full
    part = tuple(n if rng.random() < 0.6 else 1 for n in full)
    return full, part[rng.integers(len(full)) :]


def tensor(rng, shape, dtype, spread=None):
    """Draw codes, a quarter of the time with a power of two for their scale."""
    x = random_tensor(rng, shape, dtype, spread=spread or 2 ** rng.uniform(-1, 4))
    if rng.random() < 0.25:
        x.scale = 2.0 ** round(np.log2(x.scale))
    return x


def real_result(layer):
    floats = [Tensor(described(t).dequantize(t.array)) for t in layer.operands]
    return ours("armnn", replace(layer, inputs=floats, outputs=None))[0]


def near_tie(rng, value, scale):
    """Nudge a scale so that ``value`` is at a tie of a first or a second rounding."""
    steps = np.floor(abs(value) / scale) + rng.choice([1 / 2, 1 / 2, 1 / 4, 3 / 8])
    return float(np.float32(abs(value) / steps))


def with_output(rng, descriptor, inputs, **fixed):
    """Finish a layer. Its output's scale suits the results, and favours ties."""
    layer = Layer(descriptor, inputs)
    real = real_result(layer)
    if real.dtype == bool:
        y = Tensor(real)
    else:
        sizes = np.abs(real[np.isfinite(real) & (real != 0)])
        sizes = sizes if sizes.size else np.ones(1)
        spread = np.quantile(sizes, 0.9) * 2 ** rng.uniform(-0.5, 1.5)
        y = tensor(rng, real.shape, inputs[0].array.dtype, spread)
        value = rng.choice(sizes)
        if np.log2(y.scale) % 1 and value > y.scale:
            y.scale = near_tie(rng, value, y.scale)
    layer.outputs = [y := replace(y, **fixed)]
    layer.tflite = in_tflite(descriptor, inputs, y)
    return layer


def assert_refused(runtime, layer, fallback):
    """Require that a runtime has no kernel, and that its profile follows another."""
    with pytest.raises(Refused):
        theirs(runtime, layer)
    assert_same_bits(ours(runtime, layer)[0], ours(fallback, layer)[0])


def codes(values, dtype="int8", scale=1.0, zero_point=0, **options):
    return Tensor(np.array(values, dtype), scale, zero_point, **options)


def layer_of(descriptor, inputs, y):
    return Layer(descriptor, inputs, [y], in_tflite(descriptor, inputs, y))


def assert_not_copied(runtimes, layer):
    """Require the values of the layer's output from us, and not from the runtimes."""
    right = layer.outputs[0].array
    for runtime in runtimes:
        assert_same_bits(ours(runtime, layer)[0], right)
        with suppress(Aborted, Refused):
            assert theirs(runtime, layer)[0].tolist() != right.tolist(), runtime
