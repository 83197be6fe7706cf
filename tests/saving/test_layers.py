"""Each layer is either saved so that LiteRT gives its results, or refused."""

import numpy as np
import pytest
from differential import runtimes

from benchmarks.layer import described
from benchmarks.operators.detection import detection, detector_outputs
from benchmarks.operators.recurrent import FEATURES, basic_layer, lstm_tensors
from opsapi import Constant, DescriptorError, ModelError, TensorInfo, workloads
from opsapi.formats.tflite.writing import serialize
from opsapi.network import Network
from saving import assert_agree, assert_runs_alike, ours, theirs
from saving.cases import FAMILIES, KINDS


@pytest.mark.parametrize("family", FAMILIES)
def test_layers_run_alike_or_are_refused(family):
    for case in FAMILIES[family]:
        for kind in KINDS:
            try:
                net, inputs = case.build(kind, np.random.default_rng(1))
                expected = ours(net, inputs)
                data = bytes(serialize(net, net.arithmetic))
            except (DescriptorError, ModelError):
                if kind not in case.kinds:
                    continue
                raise
            try:
                assert_agree(theirs("litert", data, inputs, len(expected)), expected)
                theirs("xnnpack", data, inputs, len(expected))
            except Exception as error:
                error.add_note(f"{KINDS[kind]} {case}")
                raise


def one_layer(descriptor, tensors):
    net, operands, inputs = Network(), {}, []
    for name, tensor in tensors.items():
        if tensor.constant:
            operands[name] = Constant(tensor.array, **tensor.parameters)
        else:
            operands[name] = net.input(described(tensor))
            inputs.append(tensor.array)
    net.output(*net.add(descriptor, **operands))
    return net, inputs


@pytest.mark.parametrize("features", [(), *([name] for name in FEATURES)])
@pytest.mark.parametrize("kind", ["float32", "int8", "dynamic"])
@pytest.mark.parametrize("sequence", [False, True])
def test_lstm_with_its_state_as_inputs_and_outputs(kind, features, sequence):
    fields = {"cell_clip": 3}
    if kind == "int8":
        fields |= {"gate_scales": [2**-11] * 4, "hidden_scale": 1 / 128}
    layer, shape = workloads.Lstm(**fields), (2, 5)
    if sequence:
        layer = workloads.UnidirectionalSequenceLstm(time_major=False, **fields)
        shape = (2, 3, 5)
    tensors = lstm_tensors(np.random.default_rng(0), kind, shape, (2, 6, 6), features)
    assert_runs_alike(*one_layer(layer, tensors))


@pytest.mark.parametrize("kind", ["float32", "int8"])
def test_lstm_that_starts_from_constants_at_every_call(kind):
    tensors = lstm_tensors(np.random.default_rng(0), kind, (3, 2, 5), (2, 6, 6))
    tensors["hidden"].constant = tensors["cell"].constant = True
    layer = workloads.UnidirectionalSequenceLstm(time_major=True)
    net, inputs = one_layer(layer, tensors)
    data = assert_runs_alike(net, inputs)
    for runtime in "litert", "xnnpack", "tflm":
        results, _ = runtimes.trace(runtime, data, [inputs] * 2, range(3))[-1]
        assert_agree(results, ours(net, inputs, runtime))


def test_basic_lstm():
    layer = basic_layer(np.random.default_rng(0), 3, 5, 4, 0.002)
    assert_runs_alike(*one_layer(layer.descriptor, layer.inputs))


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8"])
def test_detection(dtype):
    tensors = detector_outputs(np.random.default_rng(0), 90, 4, dtype)
    fields = {"score_threshold": 0.1, "iou_threshold": 0.6}
    layer = detection(tensors, num_classes=3, max_detections=5, **fields).descriptor
    names = ("box_encodings", "scores", "anchors")
    assert_runs_alike(*one_layer(layer, dict(zip(names, tensors, strict=True))))


def test_svdf():
    rng, net = np.random.default_rng(0), Network()
    arrays = [rng.random(s, "float32") for s in [(2, 3), (2, 24), (6, 3), (6, 4), (3,)]]
    x, state = (net.input(TensorInfo(a.shape, a.dtype)) for a in arrays[:2])
    net.output(*net.add(workloads.Svdf(rank=2), x, state, *arrays[2:]))
    assert_runs_alike(net, arrays[:2])


def _assert_layer_runs_alike(descriptor, *arrays, runtime="litert"):
    net = Network()
    inputs = (net.input(TensorInfo(a.shape, a.dtype)) for a in arrays)
    net.output(net.add(descriptor, *inputs))
    assert_runs_alike(net, arrays, runtime)


@pytest.mark.parametrize("runtime", ["litert", "tflm"])
@pytest.mark.parametrize(
    "layer",
    [workloads.Gather(axis=1), workloads.GatherElements(axis=1), workloads.GatherNd()],
)
def test_negative_indices_from_data_count_from_the_end(layer, runtime):
    x = np.arange(12, dtype="float32").reshape(3, 4)
    _assert_layer_runs_alike(layer, x, np.int32([[0, 1], [-1, -4]]), runtime=runtime)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint8", "uint32"])
def test_a_count_out_of_range_shifts_every_bit_out(dtype):
    x, counts = np.array([[-1], [100]]).astype(dtype), np.array([-1, 0, 3, 8, 40])
    layer = workloads.ElementwiseBinary(operation="right_shift")
    _assert_layer_runs_alike(layer, x, counts.astype(dtype))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "int8"])
def test_bitwise_not(dtype):
    layer = workloads.ElementwiseUnary(operation="bitwise_not")
    _assert_layer_runs_alike(layer, np.array([0, 5, 127], dtype))


def test_a_query_that_a_float_mask_blinds_gives_zeros():
    heads = np.random.default_rng(0).random((3, 1, 1, 2, 4), "float32")
    mask = np.float32([[0.5, -np.inf], [-np.inf, -np.inf]])
    _assert_layer_runs_alike(workloads.Attention(), *heads, mask)


def test_a_product_of_no_terms_is_refused():
    arrays = (np.ones(shape, "float32") for shape in [(2, 0), (3, 0), (3,)])
    with pytest.raises(ModelError, match="empty axis"):
        _assert_layer_runs_alike(workloads.FullyConnected(), *arrays)
