"""A pytest plugin that keeps the models that tests run, with inputs, as seeds."""

import pickle
from pathlib import Path

import numpy as np
from differential import runtimes

from opsapi import Model

MOST_BYTES = 20_000
"""Of a small seed, with its inputs and outputs."""

_found = {}
_execute, _in_child = Model.execute, runtimes._in_child


def _keep(data, inputs, results):
    arrays = [*inputs, *results]
    plain = all(isinstance(x, np.ndarray) for x in arrays)
    if plain and len(data) + sum(x.nbytes for x in arrays) < MOST_BYTES:
        _found[data] = [x.copy() for x in inputs]


def _in_opsapi(model, *inputs, **named):
    results = _execute(model, *inputs, **named)
    file = getattr(model.source, "file", None)
    if file and file.plain:
        given = [named[x.name] for x in model.inputs if x.name in named]
        _keep(file.data, [*inputs, *given], results)
    return results


def _in_a_runtime(runtime, data, calls, *others):
    answers = _in_child(runtime, data, calls, *others)
    _keep(data, calls[0], answers[0][0])
    return answers


def pytest_addoption(parser):
    parser.addoption("--seeds", type=Path)


def pytest_configure():
    Model.execute, runtimes._in_child = _in_opsapi, _in_a_runtime


def pytest_unconfigure(config):
    config.option.seeds.write_bytes(pickle.dumps(list(_found.items())))
