"""The fixed-point rules against Python's own integers, and profiles as data."""

import pickle

import numpy as np
import pytest

import opsapi
from opsapi import Arithmetic, TensorInfo, Workload, quant, workloads
from opsapi.arrays.places import with_64_bits
from opsapi.testing import from_numpy, to_numpy


def saturated(n):
    return max(-(2**31), min(n, 2**31 - 1))


def double(x, m, e):
    high, bits = (x * m * 2 ** max(e, 0) + 2**30) >> 31, max(-e, 0)
    size = (2 * abs(high) + 2**bits) // 2 ** (bits + 1)
    return saturated(size if high > 0 else -size)


def single(x, m, e):
    return saturated((x * m + 2 ** (30 - e)) >> (31 - e))


def wide(x, m, e):
    return saturated((x * min((m + 2**15) >> 16, 32767) + 2 ** (14 - e)) >> (15 - e))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    ("rule", "oracle"),
    [
        (quant.double_rounding, double),
        (quant.single_rounding, single),
        (quant.wide_rounding, wide),
    ],
)
def test_rules_equal_exact_arithmetic(xp, rule, oracle, dtype):
    rng, bits = np.random.default_rng(0), 31 if dtype == "int32" else 40
    x = (rng.integers(-(2**bits), 2**bits, 3000) >> rng.integers(0, bits, 3000)).astype(
        dtype
    )
    reals = np.where(
        rng.random(3000) < 0.3, 1, rng.uniform(0.5, 1, 3000)
    ) * 2.0 ** rng.integers(-31, 5, 3000)
    m, e = quant.multiplier_and_shift(reals)
    with with_64_bits(opsapi.arrays.place_of(xp.empty((1,)))):
        actual = to_numpy(rule(from_numpy(x, xp), quant.Multiplier(m, e)))
    assert actual.tolist() == list(map(oracle, x.tolist(), m.tolist(), e.tolist()))


@pytest.mark.parametrize(
    ("real", "expected"),
    [
        (0.25, (2**30, -1)),
        (1 - 2**-40, (2**30, 1)),
        (0, (0, 0)),
        (2**-40, (0, 0)),
        (-3, (-3 * 2**29, 2)),
    ],
)
def test_multiplier_and_shift(real, expected):
    assert quant.multiplier_and_shift(real) == expected


def test_one_quarter_rounds_twice():
    x, quarter = np.int32([1, 5, 2, 10, -2, -10, -6]), quant.Multiplier.of(0.25)
    assert quant.double_rounding(x, quarter).tolist() == [1, 2, 1, 3, -1, -3, -2]
    assert quant.single_rounding(x, quarter).tolist() == [0, 1, 1, 3, 0, -2, -1]


def test_a_rule_may_change_in_one_layer():
    armnn = Arithmetic.named("armnn")
    derived = armnn.derive(layer="second", quantize=quant.ViaFloat(ties="even"))
    tensors = [TensorInfo((1,), "float32")], [TensorInfo((1,), "int8", scale=1)]
    works = (
        Workload(workloads.Quantize(), *tensors, arithmetic=derived, name=n)
        for n in ("first", "second")
    )
    assert [work.execute(np.float32([2.5]))[0][0] for work in works] == [3, 2]
    assert (armnn.quantize, derived.name) == (quant.ViaFloat(), "armnn*")
    assert pickle.loads(pickle.dumps(derived)) == derived != armnn


def test_bad_derivations():
    armnn = Arithmetic.named("armnn")
    with pytest.raises(opsapi.ArgumentError, match=r"no family 'conv'.*batch_norm"):
        armnn.derive(conv=quant.SingleRounding())
    with pytest.raises(opsapi.ArgumentTypeError, match="needs a rule"):
        armnn.derive(quantize="even")
    tensors = [TensorInfo((1,), "float32")], [TensorInfo((1,), "int8", scale=1)]
    with pytest.raises(opsapi.DescriptorError, match="cannot follow the rule"):
        Workload(
            workloads.Quantize(),
            *tensors,
            arithmetic=armnn.derive(quantize=quant.Rule()),
        )


@pytest.mark.parametrize(("ties", "bound"), [("away", 1), ("even", 0)])
def test_an_activation_bound_rounds_by_the_derived_rule(ties, bound):
    """The bound, 1, is half a step."""
    info = TensorInfo((2,), "int8", scale=2)
    work = Workload(
        workloads.ElementwiseBinary(operation="add", activation="relu_n1_to_1"),
        [info, info],
        [info],
        arithmetic=Arithmetic.named("armnn").derive(add=quant.ViaFloat(ties=ties)),
    )
    x = np.int8([9, -9])
    assert work.execute(x, x)[0].tolist() == [bound, -bound]


@pytest.mark.parametrize("channels", [1, 7])
@pytest.mark.parametrize(
    ("rule", "oracle"),
    [(quant.double_rounding, double), (quant.single_rounding, single)],
)
def test_numpy_rescales_large_arrays_in_blocks(rule, oracle, channels):
    rng = np.random.default_rng(0)
    x = rng.integers(-(2**31), 2**31, (7, 2500), "int32").T >> rng.integers(
        0, 32, (2500, 1), "int32"
    )
    m, e = np.full(channels, 2**30) + np.arange(channels), -1 - np.arange(channels)
    expected = np.vectorize(oracle)(*(a.astype(object) for a in (x, m, e)))
    by = quant.Multiplier(m.squeeze(), e.squeeze())
    assert np.array_equal(rule(x, by), expected)


def test_a_huge_multiplier_leaves_the_other_channels_their_range():
    by = quant.Multiplier.of([2.0**25, 2.0**-20])
    x = np.array([1, 2**45 + 2**20])
    assert quant.single_rounding(x, by).tolist() == [2**25, 2**25 + 1]


@pytest.mark.parametrize(("profile", "bound"), [("onnx", 3), ("xnnpack", 2)])
def test_only_xnnpack_adds_the_zero_point_before_it_rounds_a_bound(profile, bound):
    x, y = (TensorInfo((1, 1), "int8", scale=4, zero_point=z) for z in (0, 1))
    dense = workloads.FullyConnected(activation="relu6")  # 6 is 1.5 steps.
    work = Workload(dense, [x, x], [y], arithmetic=profile, backend="numpy")
    assert work.execute(np.int8([[9]]), np.int8([[9]]))[0] == bound
