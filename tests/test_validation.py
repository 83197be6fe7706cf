"""Mistakes are refused at construction, with a message that says what would work."""

import dataclasses

import numpy as np
import pytest

import opsapi
from opsapi import Constant, DescriptorError, TensorInfo, Workload
from opsapi.workloads import (
    BatchNormalization,
    Dequantize,
    Prelu,
    Quantize,
    Reduce,
    SpaceToBatchNd,
)

NORM = BatchNormalization(eps=1e-3, layout="NHWC")
BLOCKS = SpaceToBatchNd(block_shape=(2, 2), layout="NHWC")
Q = TensorInfo((2, 3), "int8", scale=0.5)


def f32(*shape):
    return TensorInfo(shape, "float32")


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        (BatchNormalization, {"eps": -1, "layout": "NHWC"}, "at least 0, but got -1"),
        (BatchNormalization, {"eps": np.nan, "layout": "NHWC"}, "finite"),
        (BatchNormalization, {"eps": "1", "layout": "NHWC"}, "finite number"),
        (BatchNormalization, {"eps": 0, "layout": "nhwc"}, "'NHWC', 'NCHW' but got"),
        (Prelu, {"axis": 1.0}, "must be an integer"),
        (Reduce, {"operation": "average"}, "'sum', 'mean'"),
        (Reduce, {"operation": "sum", "axes": (0.5,)}, "must be an integer"),
        (Reduce, {"operation": "sum", "keep_dims": "no"}, "True or False"),
        (SpaceToBatchNd, {"block_shape": (2, 0), "layout": "NHWC"}, "at least 1"),
        (SpaceToBatchNd, {"block_shape": (), "layout": "NHWC"}, "each spatial axis"),
        (SpaceToBatchNd, {"block_shape": 2, "layout": "NHWC"}, "sequence"),
        (
            SpaceToBatchNd,
            {"block_shape": (2,), "padding": ((-1, 1),), "layout": "NHWC"},
            "at least 0",
        ),
        (
            SpaceToBatchNd,
            {"block_shape": (2, 2), "padding": ((1, 1),), "layout": "NHWC"},
            "2 .before, after. pairs",
        ),
        (
            SpaceToBatchNd,
            {"block_shape": (2, 2), "padding": (1, 1), "layout": "NHWC"},
            "pairs, one for each block size",
        ),
    ],
)
def test_bad_parameters(kind, fields, message):
    with pytest.raises(DescriptorError, match=f"^{kind.__name__}.*{message}"):
        kind(**fields)


@pytest.mark.parametrize(
    ("descriptor", "inputs", "outputs", "message"),
    [
        (NORM, [f32(3)] * 5, None, r"rank 2 or more.*\(3,\)"),
        (NORM, [f32(2, 3), *[f32(3)] * 3, f32(4)], None, r"gamma.*\(3,\).*\(4,\)"),
        (NORM, [f32(2, 3), f32(3)], None, "x, mean, variance, beta, gamma"),
        (NORM, {"x": f32(2, 3), "var": f32(3)}, None, "x, mean, variance"),
        (NORM, [Q, *[f32(3)] * 4], None, "scale cannot be inferred; pass outputs="),
        (NORM, [TensorInfo((2, 3), "int8"), *[f32(3)] * 4], None, "no scale"),
        (Prelu(), [f32(2, 3), f32(2)], None, "do not broadcast.*name the axis"),
        (Prelu(axis=0), [f32(2, 3), f32(3)], None, r"shape \(2,\) or \(1,\)"),
        (Prelu(axis=2), [f32(2, 3), f32(3)], None, "axes -2 to 1"),
        (Prelu(), [f32(2, 3), np.ones(3)], None, "TensorInfo or a Constant"),
        (Prelu(), [f32(2, 3), f32(3)], [f32(3, 2)], r"shape \(2, 3\) but got \(3, 2\)"),
        (Prelu(), [f32(2, 3), f32(3)], [Q], "must be float32 but got int8"),
        (Prelu(), [f32(2, 3), f32(3)], f32(2, 3), "list of 1 TensorInfo"),
        (Prelu(), f32(2, 3), None, "list or dict of x, alpha"),
        (Reduce(operation="sum", axes=(1, -1)), [f32(2, 3)], None, "repeat an axis"),
        (Reduce(operation="sum", axes=(2,)), [f32(2, 3)], None, "axes -2 to 1"),
        (Reduce(operation="sum"), [Q], None, "scale cannot be inferred"),
        (Reduce(operation="max"), [Q], [TensorInfo((), "int8")], "scale cannot be"),
        (
            Reduce(operation="sum"),
            [TensorInfo((2,), "bool")],
            None,
            "only a max and a min",
        ),
        (BLOCKS, [f32(1, 4, 3)], None, "needs rank 4"),
        (BLOCKS, [f32(1, 4, 5, 3)], None, r"size 5.*padding \(0, 1\) would work"),
        (Quantize(), [f32(2, 3)], None, "scale cannot be inferred"),
        (Quantize(), [f32(2, 3)], [f32(2, 3)], "needs a quantized output"),
        (Dequantize(), [TensorInfo((2,), "int8")], None, "no scale"),
        (Dequantize(), [Q], [Q], "needs a float output"),
    ],
)
def test_bad_tensors(descriptor, inputs, outputs, message):
    name = type(descriptor).__name__
    with pytest.raises(DescriptorError, match=f"^{name}.*{message}") as caught:
        Workload(descriptor, inputs, outputs)
    assert isinstance(caught.value, ValueError)
    assert opsapi.supports(descriptor, inputs, outputs).reason == str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        *(
            (((2,), "int8"), {"scale": s}, "positive and finite")
            for s in (0, -1, np.nan, np.inf, 1e-50, 1e50)
        ),
        (((2,), "int8"), {"scale": [1, 0], "axis": 0}, "positive and finite"),
        (((2,), "int8"), {"scale": "1"}, "must be a number"),
        (((2,), "int8"), {"scale": 1, "zero_point": 128}, "-128 to 127 for int8"),
        (((2,), "uint8"), {"scale": 1, "zero_point": -1}, "0 to 255 for uint8"),
        (((2,), "int8"), {"scale": 1, "zero_point": 0.5}, "must be an integer"),
        (((2,), "int8"), {"scale": [1, 2]}, "the axis that they run along"),
        (((2,), "int8"), {"scale": [1, 2, 3], "axis": 0}, "needs 2 scales"),
        (((2,), "int8"), {"scale": [1, 2], "axis": 1}, "axes -1 to 0"),
        (((2,), "int8"), {"zero_point": 3}, "needs a scale"),
        (((2,), "float32"), {"scale": 1}, "only integers"),
        (((-1, 2), "int8"), {}, "at least 0"),
        (((None, 2), "int8"), {}, "must be an integer"),
        (((2,), "complex64"), {}, "use one of bool"),
        (((2,), np.dtype(">f4")), {}, "native byte order"),
    ],
)
def test_bad_tensor_info(arguments, options, message):
    with pytest.raises(opsapi.OpsapiError, match=f"^TensorInfo 'x': .*{message}"):
        TensorInfo(*arguments, **options, name="x")


def test_other_arguments():
    with pytest.raises(opsapi.ArgumentTypeError, match="needs a descriptor"):
        Workload(Dequantize, [Q])
    with pytest.raises(
        opsapi.ArgumentError, match=r"arithmetic must be one of 'armnn'"
    ):
        Workload(Dequantize(), [Q], arithmetic="fast")
    with pytest.raises(opsapi.ArgumentError, match="threads must be at least 1"):
        Workload(Dequantize(), [Q], threads=0)
    with pytest.raises(opsapi.OpsapiError):
        Constant([[1, 2], [3]])


def test_what_libraries_disagree_on_has_no_default():
    for kind, fields in [
        (BatchNormalization, {"eps": 1e-3}),
        (BatchNormalization, {"layout": "NHWC"}),
        (SpaceToBatchNd, {"block_shape": (2,)}),
    ]:
        with pytest.raises(TypeError, match="missing"):
            kind(**fields)


def test_descriptions_are_immutable_values():
    same = SpaceToBatchNd(
        block_shape=[2, 2], padding=np.zeros((2, 2), int), layout="NHWC"
    )
    assert {BLOCKS, same} == {BLOCKS}
    assert {Q, TensorInfo([2, 3], np.int8, scale=np.float32(0.5))} == {Q}
    with pytest.raises(dataclasses.FrozenInstanceError):
        Q.scale = 1


def test_quantization_passes_through_where_values_do():
    x = TensorInfo((2, 4, 3), "uint8", scale=[1, 2, 3], zero_point=9, axis=-1, name="x")
    work = Workload(Reduce(operation="mean", axes=(1,)), [x])
    assert work.outputs == (
        TensorInfo((2, 3), "uint8", scale=[1, 2, 3], zero_point=9, axis=1),
    )


@pytest.mark.parametrize("shape", [(1,) * 65, (2**31, 2**30)])
def test_shapes_that_no_array_has(shape):
    with pytest.raises(opsapi.ArgumentError, match="the limits are"):
        f32(*shape)


def test_a_mask_is_never_dropped():
    with pytest.raises(opsapi.ArgumentTypeError, match="mask"):
        Constant(np.ma.array([1.0, 2.0], mask=[False, True]))


def test_four_bits_saturate():
    info = TensorInfo((3,), "int8", scale=1, bits=4)
    assert info.quantize([100.0, 3.0, -100.0]).tolist() == [7, 3, -8]
