"""Reading files as a user would. Each function returns, or raises an OpsapiError."""

import math
from functools import cache

import numpy as np
from diagnosis import small

import opsapi
from opsapi.analysis.diagnosis import dumps
from opsapi.analysis.diagnosis.replay import Run

MOST_MADE_UP = 2**16
"""Values of an input that is made up, where a mutant no longer takes its seed's."""


def run_model(data, inputs, backend, **options):
    model = opsapi.load(data, backend=backend, threads=1, **options)
    given = [*inputs, *[None] * len(model.inputs)]
    model.execute(*map(_fitted, model.input_ports, given))


def _fitted(port, x):
    """Return an input that a port takes, with the values of ``x`` where it can."""
    info, x = port.info, np.ones(1) if x is None else x
    dims = x.shape if port.dims is None else port.dims
    fits = len(dims) == x.ndim and all(
        n in (None, m) for n, m in zip(dims, x.shape, strict=True)
    )
    if not fits and math.prod(filter(None, info.shape)) <= MOST_MADE_UP:
        x = np.resize(x, info.shape)
    with np.errstate(all="ignore"):
        return x.astype(info.dtype)


@cache
def board():
    """Return a small model, and its input."""
    device = small.board()
    return small.model(device), small.sample(device)


@cache
def _recorded():
    model, x = board()
    return Run(model.record(x))


def read_dump(path):
    dumps.read_dump(path, _recorded().network, _recorded().described)


def diagnose(path):
    str(opsapi.diagnose(*board(), path, effort=1e-6))


def read_recording(folder):
    archive = opsapi.load_recording(folder)
    for position in archive.positions:
        repr(archive.layer(position))
    for info in archive.infos.values():
        if info.name is not None:
            archive.tensor(info.name, dequantize=True)
    archive.export_c(folder.with_suffix(".h"))
