"""Results that Arm NN itself computed; golden/armnn/README.md describes them."""

import json
from pathlib import Path

import numpy as np
import oracles
import pytest
from helpers import BFLOAT16, assert_same_bits, assert_within_steps, info_of, run

from benchmarks.tflite_model import Tensor
from opsapi import workloads

CASES = sorted((Path(__file__).parent / "golden" / "armnn").glob("*.npz"))


def test_all_cases_are_here():
    assert len(CASES) == 70


def tensor(file, params, name):
    array, described = file[name], params["tensors"][name]
    if described["dtype"] == "BFloat16":
        return Tensor(array.view(BFLOAT16))
    if array.dtype.kind == "f":
        return Tensor(array)
    return Tensor(array, described["scale"], described["offset"])


def descriptor_of(params):
    fields = params["descriptor"]
    match params["op"]:
        case "BatchNormalization":
            return workloads.BatchNormalization(
                eps=fields["eps"], layout=fields["data_layout"]
            )
        case "SpaceToBatchNd":
            return workloads.SpaceToBatchNd(
                block_shape=fields["block_shape"],
                padding=fields["pad_list"],
                layout=fields["data_layout"],
            )
        case "Mean":
            return workloads.Reduce(
                operation="mean",
                axes=fields["axis"] or None,
                keep_dims=fields["keep_dims"],
            )
    return getattr(workloads, params["op"])()


@pytest.mark.parametrize("constant", [True, False], ids=["constants", "variables"])
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_matches_arm_nn(engine, path, constant):
    with np.load(path) as file:
        params = json.loads(str(file["params"]))
        x, *others = (tensor(file, params, name) for name in params["inputs"])
        expected = tensor(file, params, "output")
    if not (others or constant):
        others, x.array = [], np.asfortranarray(x.array)
    descriptor = descriptor_of(params)
    if params["op"] == "Mean" and descriptor.axes is None and not descriptor.keep_dims:
        expected.array = expected.array.reshape(())  # Arm NN has no rank 0.
    operands = ([x], others) if constant else ([x, *others], [])

    actual = run(descriptor, *operands, info_of(expected), backend=engine)

    if params["op"] == "Mean":
        check_mean(actual, expected, x, descriptor)
    elif engine in ("cupy", "jax") and path.stem == "prelu_f32_special":
        tiny = np.finfo(np.float32).tiny  # These two flush subnormals.
        normal = ~(np.abs(expected.array) < tiny) | (x.array == 0)
        assert_same_bits(actual[normal], expected.array[normal])
        assert np.all(np.abs(actual[~normal]) < tiny)
    else:
        assert_same_bits(actual, expected.array)


def check_mean(actual, expected, x, descriptor):
    if x.array.dtype != np.float32:
        # Arm NN also rounds float16 ties away from zero, where IEEE 754 goes to even.
        assert_within_steps(
            actual, expected.array, 0 if x.array.dtype == BFLOAT16 else 1
        )
        return
    # Each of Arm NN's additions, and its division, is off by at most half an ulp.
    over = ("mean", descriptor.axes, descriptor.keep_dims)
    terms = x.array.size // actual.size
    round_off = (terms + 1) * 2.0**-24 * oracles.reduce(np.abs(x.array), *over)
    assert np.all(np.abs(actual - expected.array) <= round_off)
    assert_same_bits(actual, oracles.reduce(x.array, *over).astype(np.float32))
