"""A damaged file either runs, or gives one line of an OpsapiError.

OPSAPI_TEST_OUTPUTS sets the effort: there is one mutant of each model for every 100.
"""

from functools import partial

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from differential import OUTPUTS
from fuzzing import mutation, readers
from fuzzing.trials import Trial

from benchmarks.operators.detection import detection, detector_outputs
from benchmarks.operators.recurrent import at_rest, lstm_operator, lstm_tensors
from benchmarks.tflite_model import pack
from models import test_control, test_operators, test_storage
from models.small import constant, dense, load, model_of
from opsapi import ModelError, workloads


def _lstm(rng):
    tensors = at_rest(lstm_tensors(rng, "int8", (2, 1, 3), (1, 4, 4)))
    layer = workloads.UnidirectionalSequenceLstm(time_major=True)
    return model_of(lstm_operator(layer, tensors))


def _detector(rng):
    options = {"max_detections": 2, "score_threshold": 0.1, "iou_threshold": 0.5}
    inputs = detector_outputs(rng, 6, 3, "uint8")
    return model_of(detection(inputs, num_classes=2, **options).tflite)


def _sparse(rng):
    matrix = test_storage.thinned("float32")
    return test_storage.make_sparse(dense(constant(matrix)), 1, matrix, (2, 4))


def _any_operator(rng):
    case = test_operators.CASES[rng.choice(list(test_operators.CASES))]
    return model_of(test_operators.one_operator(*case))


MODELS = {
    "branch": lambda rng: test_control.branching(),
    "detector": _detector,
    "integer": lambda rng: test_storage.integer_layer(np.arange(1, 7) / 50, 0.1)[0],
    "loop": lambda rng: test_control.looping(),
    "lstm": _lstm,
    "operator": _any_operator,
    "signatures": lambda rng: test_operators.with_signatures(),
    "sparse": _sparse,
    "variables": lambda rng: test_control.two_sums(),
}


def run_or_refuse(data):
    run = partial(readers.run_model, data, [], "numpy", max_trips=100)
    return Trial("tflite", "numpy", run).outcome() == "result"


@pytest.mark.parametrize("mutate", [mutation.in_tflite, mutation.in_bytes])
@pytest.mark.parametrize("name", MODELS)
def test_mutants(name, mutate):
    outcomes = set()
    for trial in range(OUTPUTS // 100):
        rng = np.random.default_rng(trial)
        try:
            outcomes.add(run_or_refuse(mutate(pack(MODELS[name](rng)), rng)))
        except Exception as error:
            error.add_note(f"trial {trial}")
            raise
    assert outcomes == {False, True}


def test_every_truncation_is_noticed():
    model = test_operators.with_signatures()
    model.operatorCodes[0].customCode = "the first thing written ends the file"
    versioned = dense(constant(test_storage.CODES, "float32"))
    versioned.operatorCodes[0].version = 2**30
    for data in pack(model), pack(versioned):
        for size in range(8, len(data.rstrip(b"\0"))):
            with pytest.raises(ModelError, match="truncated"):
                load(data[:size])


def _read_early(graph):
    graph.operators.reverse()


def _written_twice(graph):
    graph.operators[3].outputs = graph.inputs


def _no_such_tensor(graph):
    graph.outputs[0] = 99


def _no_such_buffer(graph):
    graph.tensors[2].buffer = 99


def _short_buffer(graph):
    graph.tensors[graph.inputs.pop()].shape, graph.tensors[3].buffer = [4], 1


def _negative_size(graph):
    graph.tensors[2].shape = [-3]


def _negative_scale(graph):
    graph.tensors[2].type = schema.TensorType.INT8
    graph.tensors[2].quantization = schema.QuantizationParametersT(scale=[-1.0])


@pytest.mark.parametrize(
    "damage, message",
    [
        (_read_early, "is read before any operator has written it"),
        (_written_twice, "already has a value"),
        (_no_such_tensor, "subgraph 0 refers to tensor 99, but there are 7"),
        (_no_such_buffer, "tensor 2 refers to buffer 99"),
        (_short_buffer, "4 values of FLOAT32 need 16 bytes, but its buffer has 12"),
        (_negative_size, "tensor 2 .* is invalid: .*shape"),
        (_negative_scale, "tensor 2 .* scale must be positive"),
    ],
)
def test_the_message_names_the_cause(damage, message):
    model = test_control.two_sums()
    damage(model.subgraphs[0])
    with pytest.raises(ModelError, match=message):
        load(model)


def test_a_vast_tensor_is_refused_before_it_is_planned():
    inputs = [test_operators.codes(), test_operators.ints(2**31 - 1, 2)]
    resize = test_operators.one_operator("RESIZE_BILINEAR", inputs, {}, inputs[:1])
    with pytest.raises(ModelError, match="over the limit"):
        load(model_of(resize))
