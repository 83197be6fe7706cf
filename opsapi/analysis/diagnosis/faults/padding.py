"""Padding of another value, or in another place."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from opsapi import ops, workloads
from opsapi.analysis.diagnosis.faults.fault import Fault
from opsapi.analysis.diagnosis.setups import Setup, feeding
from opsapi.quant import Function


def _with_code_zero(setup: Setup) -> Function | None:
    x, slides = setup.inputs[0], setup.slides
    if isinstance(setup.descriptor, workloads.Pad):
        return _moving_zeros(setup)
    if not slides or (setup.product and not x.zero_point):
        return None
    widths = {slide.axis: (slide.before, slide.after) for slide in slides}
    padding = [widths.get(axis, (0, 0)) for axis in range(len(x.shape))]
    shape = tuple(n + sum(pair) for n, pair in zip(x.shape, padding, strict=True))
    inner = setup.with_input(0, shape=shape).with_options(padding="valid")
    return feeding(inner.bind(), 0, partial(ops.pad, padding=padding))


def _moving_zeros(setup: Setup) -> Function | None:
    x, y = setup.inputs[0], setup.outputs[0]
    if not x.zero_point or replace(x, shape=y.shape, name=y.name) != y:
        return None
    return setup.with_input(0, zero_point=0).with_outputs(zero_point=0).bind()


def _blocks_with_code_zero(setup: Setup) -> Function | None:
    is_blocks = isinstance(setup.descriptor, workloads.SpaceToBatchNd)
    return _moving_zeros(setup) if is_blocks else None


def _mirrored(setup: Setup) -> Setup | None:
    slides = setup.slides
    if all(slide.before == slide.after for slide in slides):
        return None
    return setup.with_options(padding=[(s.after, s.before) for s in slides])


def _counted_otherwise(setup: Setup) -> Setup | None:
    if not setup.slides or getattr(setup.descriptor, "operation", "") != "average":
        return None
    return setup.with_options(count_padding=not setup.descriptor.count_padding)


FAULTS = [
    Fault("padding", "pads with the code 0", _with_code_zero),
    Fault(
        "padding",
        "puts the odd cell of the padding on the other side",
        _mirrored,
    ),
    Fault(
        "padding",
        "counts the padding in an average where the model does not, or the reverse",
        _counted_otherwise,
    ),
    Fault("padding", "pads the blocks with the code 0", _blocks_with_code_zero),
    Fault(
        "known fault",
        "pads SPACE_TO_BATCH_ND with the code 0, as TensorFlow Lite Micro does",
        _blocks_with_code_zero,
    ),
]
