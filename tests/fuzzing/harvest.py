"""A pytest plugin that keeps the models that tests run, with inputs, as seeds."""

import os
import pickle
from collections import defaultdict
from pathlib import Path

import numpy as np

from opsapi import Model

MOST_BYTES = 20_000
MOST_OF_A_TEST = 3

_found = defaultdict(dict)
_execute = Model.execute


def _keeping(model, *inputs, **options):
    results = _execute(model, *inputs, **options)
    file = getattr(model.source, "file", None)
    if file and file.plain and all(isinstance(x, np.ndarray) for x in inputs):
        kept = _found[os.environ["PYTEST_CURRENT_TEST"]]
        size = len(file.data) + sum(x.nbytes for x in (*inputs, *results))
        if size < MOST_BYTES and len(kept) < MOST_OF_A_TEST:
            kept[file.data] = [x.copy() for x in inputs]
    return results


def pytest_addoption(parser):
    parser.addoption("--seeds", type=Path)


def pytest_configure():
    Model.execute = _keeping


def pytest_unconfigure(config):
    seeds = {data: x for kept in _found.values() for data, x in kept.items()}
    config.option.seeds.write_bytes(pickle.dumps(list(seeds.items())))
