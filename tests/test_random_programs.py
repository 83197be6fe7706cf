"""Compiled equals eager. OPSAPI_TEST_PROGRAMS sets how many programs are tried."""

import os

import numpy as np
import oracles
import pytest
from helpers import fenced
from random_programs import Program

import opsapi

PROGRAMS = int(os.environ.get("OPSAPI_TEST_PROGRAMS", 120))


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_compiled_equals_eager(compiler, seed):
    program = Program(seed)
    with np.errstate(all="ignore"):
        expected = program(*program.inputs)
    compiled = opsapi.jit(program, backend=compiler)

    for at_end in (False, True):
        actual = compiled(*(fenced(x, at_end) for x in program.inputs))

        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize(("block", "padding"), [(4, (1, 0)), (8, (0, 1)), (20, (2, 3))])
def test_far_apart_lanes_stay_inside_a_padded_array(compiler, dtype, block, padding):
    x = np.arange(3 * (70 * block - sum(padding))).astype(dtype).reshape(3, -1, 1)
    options = {"block_shape": (block,), "padding": (padding,), "layout": "NHWC"}
    compiled = opsapi.jit(opsapi.ops.space_to_batch_nd, backend=compiler)
    for at_end in (False, True):
        actual = compiled(fenced(x, at_end), **options)
        np.testing.assert_array_equal(actual, oracles.space_to_batch(x, **options))
