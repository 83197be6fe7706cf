"""ONNX's own node cases, and its backend interface."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx_suite import LEAST_PASSED, cases, outcome

from opsapi import ArgumentError, onnx_backend


def outcomes(chosen, backend):
    """Require that no case is wrong, and count those of each kind."""
    found = {case.name: outcome(case, backend) for case in chosen}
    assert not {k: v for k, v in found.items() if v[0] in ("wrong", "crashed")}
    return Counter(kind for kind, _ in found.values())


def test_every_node_case_passes_or_is_refused_on_numpy():
    assert outcomes(cases(), "numpy")["passed"] >= LEAST_PASSED


def test_a_sample_of_node_cases_does_as_well_on_cpu():
    """Take one case of each operator."""
    shuffled = np.random.default_rng(0).permutation(len(cases()))
    each = {cases()[k].model.graph.node[-1].op_type: cases()[k] for k in shuffled}
    assert outcomes(each.values(), "cpu") == outcomes(each.values(), "numpy")


MODEL = """
    <ir_version: 10, opset_import: ["" : 18]>
    difference (float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }
"""


def test_the_backend_takes_and_gives_values_by_name():
    prepared = onnx_backend.prepare(onnx.parser.parse_model(MODEL))
    results = prepared.run({"b": np.float32([1, 2]), "a": np.float32([5, 5])})
    assert results["y"].tolist() == results[0].tolist() == [4, 3]
    with pytest.raises(ArgumentError, match=r"needs the inputs \['a', 'b'\]"):
        prepared.run(np.float32([1]))


def test_the_backend_runs_a_node():
    node = onnx.helper.make_node("ArgMax", ["x"], ["y"], axis=1, keepdims=0)
    (y,) = onnx_backend.run_node(node, [np.float32([[1, 3], [4, 2]])], opset_version=11)
    assert (y.dtype, y.tolist()) == ("int64", [1, 0])


def test_the_backend_says_what_it_can_run():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("TPU")
    assert onnx_backend.is_compatible(onnx.parser.parse_model(MODEL))
    unknown = onnx.parser.parse_model(MODEL.replace("Sub", "Unheard"))
    assert not onnx_backend.is_compatible(unknown)
