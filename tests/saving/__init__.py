"""Saved networks against the real runtimes."""

import numpy as np
from differential import runtimes

from opsapi.formats.tflite.writing import serialize
from opsapi.network.evaluation import interpreted
from opsapi.testing import require


def ours(net, inputs, arithmetic="litert"):
    """Run a network layer by layer, from its initial state."""
    variables = net.variables.values()
    run = interpreted(
        [*net.inputs, *(v.start for v in variables)],
        net.outputs,
        net.arithmetic.named(arithmetic),
    )
    return run(*inputs, *(net.value(v.initial) for v in variables))


def theirs(runtime, data, inputs, count):
    require(runtime, runtimes.missing(runtime))
    return runtimes.ask(runtime, data, [np.asarray(x) for x in inputs], count)


def assert_agree(actual, expected, tolerance=1e-5):
    """Integers are equal. Floats are as near as sums in another order leave them."""
    for a, b in zip(actual, expected, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if a.dtype.kind == "f":
            size = np.abs(b[np.isfinite(b)]).max(initial=0)
            ulp = np.finfo(a.dtype).eps
            np.testing.assert_allclose(a, b, rtol=ulp, atol=tolerance * size)
        else:
            np.testing.assert_array_equal(a, b)


def assert_runs_alike(net, inputs, runtime="litert"):
    data = bytes(serialize(net, net.arithmetic))
    assert_agree(
        theirs(runtime, data, inputs, len(net.outputs)), ours(net, inputs, runtime)
    )
    return data


def operators_in(path):
    """List the names of a file's operators, as LiteRT's own bindings read them."""
    require("litert", runtimes.missing("litert"))
    from models.files import File

    file = File(path.read_bytes())
    return list(map(file.name, file.operators))
