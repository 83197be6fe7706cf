"""Our integers against those of the real runtimes.

OPSAPI_TEST_OUTPUTS sets how many outputs each test compares.
"""

import os
import zlib

import numpy as np
from helpers import assert_same_bits

import opsapi
from benchmarks.tflite_model import model_inputs, serialize
from differential import runtimes
from differential.runtimes import Aborted, Refused
from opsapi.testing import require

__all__ = ["Aborted", "Refused", "compare", "ours", "theirs"]

OUTPUTS = int(os.environ.get("OPSAPI_TEST_OUTPUTS", 5000))
LEAST_TRIALS = 6
FILE_TRIALS = max(1, OUTPUTS // 5000)


def theirs(runtime, layer):
    """Run a layer in "litert" (its reference kernels), "xnnpack" or "tflm"."""
    require(runtime, runtimes.missing(runtime))
    operators = layer.operators
    inputs = [np.asarray(t.array) for t in model_inputs(operators)]
    return runtimes.ask(
        runtime, serialize(operators), inputs, len(operators[-1].outputs)
    )


def ours(profile, layer, backend="numpy"):
    return layer.workload(arithmetic=profile, backend=backend).execute(*layer.arguments)


def compare(runtime, draw):
    """Require equal results for the layers of ``draw(rng)``, seeded by the test.

    Where we have more outputs than the runtime, the first ones are compared.
    """
    test = os.environ["PYTEST_CURRENT_TEST"].rpartition("/")[2]
    compared = trial = 0
    while compared < OUTPUTS or trial < LEAST_TRIALS:
        layer = draw(np.random.default_rng([zlib.crc32(test.encode()), trial]))
        expected = theirs(runtime, layer)
        for backend in ("numpy", "cpu") if trial % 50 == 0 else ("numpy",):
            results = ours(runtime, layer, backend)[: len(expected)]
            for actual, wanted in zip(results, expected, strict=True):
                try:
                    assert_same_bits(actual, wanted)
                except AssertionError as error:
                    error.add_note(f"trial {trial} on {backend}: {layer}")
                    raise
        if trial < FILE_TRIALS:
            _compare_file(runtime, layer, expected)
        compared, trial = compared + sum(y.size for y in expected), trial + 1


def _compare_file(runtime, layer, expected):
    """Load the very file that the runtime ran, which tests its importers."""
    operators = layer.operators
    model = opsapi.load(serialize(operators), arithmetic=runtime, backend="numpy")
    results = model.execute(*(np.asarray(t.array) for t in model_inputs(operators)))
    for actual, wanted in zip(results, expected, strict=True):
        assert_same_bits(actual, wanted)
