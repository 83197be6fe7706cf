"""The error of each layer, on small networks whose faults are known."""

import json
import math
from html.parser import HTMLParser

import numpy as np
import pytest
import tflite
from models.samples import SHARED
from PIL import Image

import opsapi
from opsapi import Constant, Model, Network, OpsapiError, TensorInfo, workloads
from opsapi.backends import EagerBackend

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (3, 6, 6, 6)).astype(np.float32)
CODES = RNG.integers(-127, 128, (5, 6, 1, 1, 6), np.int8)
WEIGHT_SCALE = 1 / 200
WEIGHTS = CODES * np.float32(WEIGHT_SCALE)
SCALES = (0.02, 0.02, 0.02, 0.03, 0.03)

real_models = pytest.mark.skipif(not SHARED.exists(), reason="needs the real models")


def chain(scales=None, names="abcde", weight_scales=None, **options):
    """Build a convolution with a ReLU, two twins, their sum, and a last convolution."""
    net, tensors = Network(), []
    quantization = {"scale": 1 / 127} if scales else {}
    x = net.input(
        TensorInfo((1, 6, 6, 6), "int8" if scales else "float32", **quantization)
    )
    for k, source in enumerate([None, 0, 0, None, 3]):
        extra = {"name": names[k], "quantized": scales and (scales[k], -128 * (k == 0))}
        if k == 3:
            add = workloads.ElementwiseBinary(operation="add")
            tensors.append(net.add(add, *tensors[1:], **extra))
            continue
        scale = (weight_scales or {}).get(k, WEIGHT_SCALE)
        weights = Constant(CODES[k], scale=scale) if scales else WEIGHTS[k]
        layer = workloads.Convolution2d(
            layout="NHWC", activation="none" if k else "relu"
        )
        tensors.append(
            net.add(layer, x if source is None else tensors[source], weights, **extra)
        )
    net.output(tensors[-1])
    return Model(net, **options)


def test_errors_match_their_definition():
    result = opsapi.compare(chain(), chain(SCALES), X)
    first = np.maximum(X.astype(float) @ WEIGHTS[0, :, 0, 0].T, 0)
    second = first @ WEIGHTS[1, :, 0, 0].T
    model = chain(SCALES)
    runs = [model.record(model.inputs[0].quantize(x[None])) for x in X]
    errors = np.concatenate([run.tensor("b", dequantize=True) for run in runs]) - second
    exact = np.round(first / 0.02) * 0.02 @ WEIGHTS[1, :, 0, 0].T
    own = np.round(exact / 0.02) * 0.02 - exact

    layer = next(k for k in result.layers if k.name == "b")
    for error, expected in [(layer.accumulated, errors), (layer.own, own)]:
        snr = 10 * math.log10((second**2).sum() / (expected**2).sum())
        assert error.snr == pytest.approx(snr, abs=0.1)  # LiteRT rounds twice.
        assert error.max_steps == pytest.approx(abs(expected).max() / 0.02, abs=0.01)
    assert (result.samples, layer.count, layer.values.counts.sum()) == (3, 648, 648)
    assert [k.kind for k in result.layers[:2]] == ["input", "Convolution2d"]


@pytest.mark.parametrize("names", ["abcde", "vwxyz"])
@pytest.mark.parametrize("factor", [1 / 16, 16])
@pytest.mark.parametrize("bad", range(5))
def test_a_bad_scale_ranks_first(bad, factor, names):
    scales = [scale * (factor if k == bad else 1) for k, scale in enumerate(SCALES)]
    result = opsapi.compare(chain(), chain(scales, names), X)
    assert result.worst.position == bad
    assert ("clips" if factor < 1 else "coarse") in result.worst.cause
    assert [k.reference.name for k in result.layers[1:]] == list("abcde")
    assert result.ranked[1].own.snr > result.worst.own.snr + 10


def test_a_bad_scale_of_weights_ranks_first():
    result = opsapi.compare(chain(), chain(SCALES, "vwxyz", {2: 1 / 100}), X)
    assert (result.worst.position, result.worst.reference.name) == (2, "c")


def test_only_real_clipping_counts():
    relu = opsapi.compare(chain(), chain(SCALES), X).layers[1]
    assert relu.values.counts[0] > 200 and relu.clipped == 0
    narrow = opsapi.compare(chain(), chain([0.002, *SCALES[1:]]), X).layers[1]
    true = np.round(X * 127) / 127 @ WEIGHTS[0, :, 0, 0].T
    assert narrow.clipped == np.mean(true > 256 * 0.002) > 0.1


def test_two_profiles_differ_only_where_their_rules_do():
    model = chain(SCALES)
    rule = opsapi.Arithmetic.named("xnnpack").convolution
    other = model.arithmetic.derive(layer="b", convolution=rule)
    codes = RNG.integers(-127, 128, (40, 6, 6, 6), np.int8)
    result = opsapi.compare(model, other, codes)
    assert [(k.name, k.own.max_steps) for k in result.ranked] == [
        ("b", pytest.approx(1, abs=1e-4))
    ]
    assert result.layers[-1].accumulated.max > 0 and result.first.name == "b"
    assert result.layers[0].clipped is None


class Drifting(EagerBackend):
    def prepare(self, function, specs, constants):
        def drifted(*arrays):
            return tuple(y * np.float32(1.001) for y in function(*arrays))

        return super().prepare(drifted, specs, constants)


def test_each_side_runs_on_its_own_backend():
    result = opsapi.compare(chain(), Drifting(name="drifting"), X[:1])
    assert result.model.backend == "drifting"
    assert [round(k.own.snr) for k in result.layers] == [60] * 5
    assert opsapi.compare(chain(SCALES), "cpu", np.int8(X[:1] * 99)).worst is None


def test_layouts_and_fusion_do_not_hide_a_match():
    net, variance = Network(), np.full(6, 4, np.float32)
    x = net.input(TensorInfo((1, 6, 6, 6), "float32"))
    x = net.add(workloads.Transpose(axes=(0, 3, 1, 2)), x, name="turn")
    layer = workloads.Convolution2d(layout="NCHW", weight_layout="OHWI")
    x = net.add(layer, x, WEIGHTS[0] * 2, name="unfolded")
    norm = workloads.BatchNormalization(eps=0, layout="NCHW")
    x = net.add(
        norm, x, 0 * variance, variance, 0 * variance, variance / 4, name="norm"
    )
    x = net.add(workloads.Activation(function="relu"), x, name="relu")
    net.output(net.add(layer, x, WEIGHTS[2], name="twin"))
    result = opsapi.compare(net, chain([0.3, *SCALES[1:]]), X)
    pairs = {k.name: k.reference.name for k in result.layers[1:]}
    assert (pairs["a"], pairs["c"]) == ("relu", "twin") and "b" not in pairs
    assert [place.name for place in result.only_in_reference] == [
        "turn",
        "unfolded",
        "norm",
    ]
    assert [k.matched_by for k in result.layers[1:]] == [*["structure"] * 2, "position"]
    back = opsapi.compare(chain(), net, X)
    assert next(k for k in back.layers if k.name == "relu").includes == (1, 2)
    assert min(k.own.snr for k in back.layers) > 120


def test_a_range_that_stands_for_a_relu_is_not_clipping():
    net, layer = Network(), workloads.Convolution2d(layout="NHWC")
    x = net.add(layer, net.input(TensorInfo((1, 6, 6, 6), "float32")), WEIGHTS[0])
    x = net.add(workloads.Activation(function="relu"), x)
    net.output(net.add(layer, x, WEIGHTS[1]), net.add(layer, x, WEIGHTS[2]))
    model = Network()
    x = model.input(TensorInfo((1, 6, 6, 6), "int8", scale=1 / 127))
    x = model.add(
        layer, x, Constant(CODES[0], scale=WEIGHT_SCALE), quantized=(0.02, -128)
    )
    for k, scale in (1, 0.02), (2, 1):
        weights = Constant(CODES[k], scale=WEIGHT_SCALE)
        model.output(model.add(layer, x, weights, quantized=(scale, 0)))
    result = opsapi.compare(net, model, X)
    assert (result.layers[1].clipped, result.worst.position) == (0, 2)
    assert result.layers[1].own.max_steps < 0.6 and not result.only_in_model


def test_layers_that_lead_nowhere_are_left_out():
    net, layer = Network(), workloads.Convolution2d(layout="NHWC", activation="relu")
    x = net.input(TensorInfo((1, 6, 6, 6), "float32"))
    net.add(layer, x, WEIGHTS[0], name="a")
    net.output(net.add(layer, x, WEIGHTS[0], name="used"))
    result = opsapi.compare(chain(), net, X)
    assert [(k.name, k.matched_by) for k in result.layers] == [("used", "structure")]


def test_either_sides_inputs_will_do():
    codes = np.int8(X * 127)
    by_codes = opsapi.compare(chain(), chain(SCALES), codes)
    by_values = opsapi.compare(chain(), chain(SCALES), codes * np.float32(1 / 127))
    assert by_codes.as_dict() == by_values.as_dict()
    for inputs in ([X.astype(float)], [X[..., 1:]], [X, X], [X[:0]], []):
        with pytest.raises(OpsapiError):
            opsapi.compare(chain(), chain(SCALES), *inputs)


def test_a_tensor_of_one_vast_value():
    net = Network()
    x = net.input(TensorInfo((1, 4), "float32"))
    net.output(net.add(workloads.Activation(function="abs"), x))
    result = opsapi.compare(Model(net), "tflm", np.full((1, 4), -1e30, "float32"))
    assert result.first is None and "<svg" in result.html()


def test_nan_on_one_side_is_the_worst_error():
    def root(operation):
        net = Network()
        x = net.input(TensorInfo((1, 6, 6, 6), "float32"))
        net.output(net.add(workloads.ElementwiseUnary(operation=operation), x))
        return net

    assert opsapi.compare(root("sqrt"), root("sqrt"), X).worst is None
    result = opsapi.compare(root("abs"), root("sqrt"), X)
    assert result.worst.own.snr == -math.inf
    assert "nan" not in result.html()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links |= {v[0] for k, v in attributes if k in ("href", "src", "onload")}

    def handle_data(self, data):
        self.text += data


def test_names_stay_text():
    names = ["<script>alert(1)</script>", "../x", '" onload="x', "\x1b[2J\n", "{{ 1 }}"]
    result = opsapi.compare(chain(), chain(SCALES, names, name="<img src=x>"), X)
    page = Page(result.html())
    assert not page.tags & {"script", "img", "link"} and page.links == {"#"}
    assert all(name in page.text for name in (*names[:3], r"\x1b[2J\n", names[4]))
    assert "\x1b" not in str(result)
    assert [
        k["name"] for k in json.loads(json.dumps(result.as_dict()))["layers"][1:]
    ] == names


def face():
    image = Image.open(SHARED / "astronaut.png").crop((140, 40, 310, 210))
    return np.float32(image.resize((192, 192)))[None] / 255


@real_models
@pytest.mark.parametrize(("position", "factor"), [(21, 16), (21, 1 / 8), (47, 0.1)])
def test_a_scale_changed_in_a_file_ranks_first(position, factor):
    data = bytearray((SHARED / "face_landmark_int8.tflite").read_bytes())
    graph = tflite.Model.GetRootAs(data).Subgraphs(0)
    tensor = graph.Tensors(graph.Operators(position).Outputs(0))
    tensor.Quantization().ScaleAsNumpy()[:] *= factor
    result = opsapi.compare(SHARED / "face_landmark_fp16.tflite", bytes(data), face())
    assert result.worst.position == position and not result.only_in_model
    assert min(k.own.snr for k in result.ranked[2:]) > 19


@real_models
def test_one_network_in_both_formats():
    x = RNG.uniform(-1, 1, (1, 240, 320, 3)).astype(np.float32)
    files = "ultraface_rfb320.onnx", "ultraface_rfb320_float.tflite"
    result = opsapi.compare(*(SHARED / name for name in files), x)
    assert sum("CONV" in k.kind for k in result.layers) == 51
    assert min(k.own.snr for k in result.layers) > 60 and len(result.outputs) == 2
