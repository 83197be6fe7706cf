"""A derived rule is followed exactly, or refused."""

import numpy as np
import pytest

from opsapi import Arithmetic, OpsapiError, TensorInfo, Workload, quant
from opsapi import workloads as w

Q8, Q32 = (TensorInfo((2,), t, scale=2) for t in ("int8", "int32"))
Q16 = TensorInfo((2,), "int16", scale=2**-15)
F32, INDICES = TensorInfo((2,), "float32"), TensorInfo((2,), "int32")
PER_AXIS = TensorInfo((2,), "int8", scale=(1, 2), axis=0)
ADD, MUL = (w.ElementwiseBinary(operation=name) for name in ("add", "mul"))
EVEN = quant.ViaFloat(ties="even")


def derived(descriptor, inputs, output, **rules):
    profile = Arithmetic.named("litert").derive(layer="it", **rules)
    return Workload(
        descriptor, inputs, [output], arithmetic=profile, name="it", backend="numpy"
    )


@pytest.mark.parametrize(
    ("descriptor", "inputs", "family", "rule"),
    [
        (ADD, [Q8, Q8], "add", quant.FixedPointHardSwish()),
        (ADD, [Q8, Q8], "add", quant.ByType(int8=quant.SigmoidTable(), otherwise=EVEN)),
        (w.LogSoftmax(), [Q8], "log_softmax", quant.GemmlowpSoftmax()),
        (w.Activation(function="tanh", gain=0.5), [Q16], "unary", quant.SigmoidTable()),
        (
            w.Activation(function="sigmoid"),
            [Q16],
            "sigmoid",
            quant.FixedPointSigmoid(function="tanh"),
        ),
        (w.Reshape(shape=(2,)), [Q8], "movement", quant.InverseSqrt()),
        (MUL, [Q32, Q32], "mul", quant.SingleRounding()),
        (w.Prelu(), [Q8, F32], "prelu", quant.SingleRounding()),
        (w.Gather(), [PER_AXIS, INDICES], "movement", quant.SingleRounding()),
    ],
)
def test_a_rule_that_would_not_be_followed_is_refused(descriptor, inputs, family, rule):
    output = Q8 if inputs[0] is PER_AXIS else inputs[0]
    derived(descriptor, inputs, output)
    with pytest.raises(OpsapiError, match="cannot follow the rule"):
        derived(descriptor, inputs, output, **{family: rule})


@pytest.mark.parametrize("dtype", ["int8", "int32"])
@pytest.mark.parametrize(
    ("descriptor", "count", "family", "kernel", "codes"),
    [
        (w.Softmax(), 1, "softmax", quant.GemmlowpSoftmax, [0, 0]),
        (ADD, 2, "add", quant.WeightedSum, [1, 1]),
    ],
)
def test_a_kernel_gives_way_to_its_otherwise(
    descriptor, count, family, kernel, codes, dtype
):
    x = TensorInfo((2,), dtype, scale=(0.25, 0.25), axis=0)
    y, arrays = TensorInfo((2,), dtype, scale=1), [np.array(codes, dtype)] * count
    for rule, expected in (kernel(), 1), (kernel(otherwise=EVEN), 0):
        work = derived(descriptor, [x] * count, y, **{family: rule})
        assert work.execute(*arrays)[0].tolist() == [expected] * 2


def test_the_steps_of_a_sum_need_a_fixed_point_rule():
    with pytest.raises(OpsapiError, match="needs a FixedPoint for rounding"):
        quant.CommonScale(rounding=EVEN)
