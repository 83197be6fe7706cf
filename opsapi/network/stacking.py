"""Running stacked samples, and concatenating their results."""

from __future__ import annotations

import numpy as np

from opsapi.arrays import Array, namespace, overlaps
from opsapi.backends import Runner
from opsapi.backends.base import Arrays, placed
from opsapi.errors import ArgumentError
from opsapi.network.builder import Network
from opsapi.network.shapes import stacked
from opsapi.quant import TensorInfo


def run_stacked(
    net: Network,
    runner: Runner,
    arrays: Arrays,
    count: int,
    out: Arrays | None,
    scratch: Array,
) -> Arrays:
    """Run a network's runner on ``count`` samples. ``out`` is an offer."""
    samples = tuple(
        _apart(x, tensor.info, count)
        for x, tensor in zip(arrays, net.inputs, strict=True)
    )
    if not all(y.shaped for y in net.outputs):
        return _ragged(runner, samples, count)
    infos = [y.info for y in net.outputs]
    if count == 0:
        return placed(
            [np.zeros(stacked(y.shape, 0), y.dtype) for y in infos], runner.place
        )
    offers = None
    if out and all(_splits(y, arrays) for y in out):
        offers = tuple(
            y.reshape(count, *info.shape) for y, info in zip(out, infos, strict=True)
        )
    results = runner.stacked(samples, count, offers, scratch)
    if (
        out
        and offers
        and all(y is offer for y, offer in zip(results, offers, strict=True))
    ):
        return out
    return tuple(
        namespace(y).reshape(y, stacked(info.shape, count))
        for y, info in zip(results, infos, strict=True)
    )


def _splits(y: Array, inputs: Arrays) -> bool:
    """Tell whether samples can be written into parts of an array as they are done."""
    packed = hasattr(y, "flags") and y.flags.c_contiguous
    return packed and not any(overlaps(y, x) for x in inputs)


def _apart(x: Array, info: TensorInfo, count: int) -> Array:
    """Give an input a first axis of samples. One that is not stacked serves all."""
    xp = namespace(x)
    spread = xp.broadcast_to if tuple(x.shape) == info.shape else xp.reshape
    return spread(x, (count, *info.shape))


def _ragged(runner: Runner, samples: Arrays, count: int) -> Arrays:
    """Concatenate results whose shapes depend on data."""
    if count == 0:
        raise ArgumentError("the outputs' shapes depend on data, so a sample is needed")
    runs = [
        runner.run(tuple(x[k, ...] for x in samples), None, None) for k in range(count)
    ]
    joined = []
    for position, ys in enumerate(zip(*runs, strict=True)):
        if len({(y.ndim, *y.shape[1:]) for y in ys}) > 1:
            raise ArgumentError(
                f"output {position} has another shape for each sample, so they cannot "
                "be concatenated; run one sample at a time"
            )
        xp = namespace(*ys)
        joined.append(xp.concat(ys) if ys[0].ndim else xp.stack(ys))
    return tuple(joined)
