"""Small .tflite files, loaded by opsapi and run by LiteRT."""

import numpy as np
import pytest
from differential import runtimes
from helpers import assert_same_bits

import opsapi
from benchmarks.layer import random_tensor
from benchmarks.tflite_model import (
    Graph,
    Operator,
    Tensor,
    assemble,
    model_inputs,
    pack,
)
from opsapi.testing import require

_TABLES = {
    "CONV_3D_TRANSPOSE": "CONV_3D",
    "L2_NORMALIZATION": "L2_NORM",
    "REDUCE_ALL": "REDUCER",
    "REDUCE_ANY": "REDUCER",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SEQUENCE_RNN",
}
_FIRST = {"BROADCAST_TO": 2}


def drawn(shape, dtype="float32", seed=0, **options):
    """Draw values. Integers of up to 16 bits are quantized, unless ``scale=None``."""
    rng = np.random.default_rng([seed, *shape])
    if dtype == "bool":
        return Tensor(rng.random(shape) < 0.5, **options)
    if dtype.startswith("complex"):
        parts = rng.normal(0, 2, (2, *shape))
        return Tensor((parts[0] + 1j * parts[1]).astype(dtype), **options)
    if dtype in ("int32", "int64", "uint32", "uint64"):
        options.pop("spread", None)
        return Tensor(rng.integers(-50, 50, shape).astype(dtype), **options)
    return random_tensor(rng, shape, dtype, **options)


def fixed(values, dtype="int32", **options):
    return Tensor(np.array(values, dtype), constant=True, **options)


def fed(values, dtype="int32", **options):
    return Tensor(np.array(values, dtype), **options)


def blank(dtype="float32", shape=(), **options):
    """Declare an output. Its shape may be left out, as both sides work it out."""
    return Tensor(np.zeros(shape, dtype), **options)


def like(x, shape=(), **options):
    return blank(x.array.dtype, shape, **x.parameters | options)


def operator(name, *inputs, gives=None, **fields):
    """Make an operator whose output is by default like its first input."""
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    outputs = gives if isinstance(gives, list) else [gives or like(inputs[0])]
    wanted = _TABLES.get(name, name).replace("_", "").lower() + "options"
    unions = {**vars(schema.BuiltinOptions), **vars(schema.BuiltinOptions2)}
    table = next((t for t in unions if t.lower() == wanted), "") if fields else ""
    assert table or not (fields and name.isupper())
    return Operator(name, inputs, outputs, table, fields, version=_FIRST.get(name, 1))


def file_of(*operators, graphs=()):
    return pack(assemble(Graph(operators), *graphs))


def run(*operators, graphs=(), **options):
    """Return what opsapi makes of these operators' own input values."""
    model = opsapi.load(
        file_of(*operators, graphs=graphs), **{"backend": "numpy"} | options
    )
    return model.execute(*(_in_parts(x.array) for x in model_inputs(operators)))


def _in_parts(x):
    return np.stack([x.real, x.imag], -1) if np.iscomplexobj(x) else np.asarray(x)


def check(
    *operators, graphs=(), runtime="litert", calls=1, close=False, compiled=False
):
    """Require a runtime's outputs, in each of some calls that share their state.

    Floats that are only ``close`` may differ by 1e-5 of the largest.
    """
    require(runtime, runtimes.missing(runtime))
    data = file_of(*operators, graphs=graphs)
    first = [np.asarray(x.array) for x in model_inputs(operators)]
    inputs = [[np.roll(x, k) if k else x for x in first] for k in range(calls)]
    answers = runtimes.trace(runtime, data, inputs, range(len(operators[-1].outputs)))
    profile = "litert" if runtime == "optimized" else runtime
    for backend in ("numpy", "cpu") if compiled else ("numpy",):
        model = opsapi.load(data, backend=backend, arithmetic=profile)
        memory = model.working_memory() if calls > 1 else None
        for given, (expected, _) in zip(inputs, answers, strict=True):
            results = model.execute(*map(_in_parts, given), memory=memory)
            for actual, wanted in zip(results, map(_in_parts, expected), strict=True):
                _assert_alike(actual, wanted, close)


def _assert_alike(actual, wanted, close):
    if not (close and wanted.dtype.kind == "f"):
        assert_same_bits(actual, wanted)
        return
    share = max(1e-5, 2 * np.finfo(wanted.dtype).eps)
    most = share * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    np.testing.assert_allclose(actual, wanted, rtol=0, atol=most, strict=True)


def refused(message, *operators, **options):
    with pytest.raises(opsapi.ModelError, match=message):
        run(*operators, **options)
