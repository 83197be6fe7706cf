"""The error that each layer adds, between two models, profiles or backends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opsapi.analysis.comparison.matching import matches
from opsapi.analysis.comparison.measuring import Meter
from opsapi.analysis.comparison.results import (
    Comparison,
    Harm,
    LayerComparison,
    Place,
    Side,
)
from opsapi.analysis.comparison.runs import Run, computed
from opsapi.analysis.comparison.samples import Samples
from opsapi.analysis.comparison.statistics import Error
from opsapi.analysis.comparison.structure import clamped_next
from opsapi.analysis.variants import as_model, variant
from opsapi.arrays import Array
from opsapi.errors import ArgumentError
from opsapi.network import Node, Tensor

__all__ = ["Comparison", "Error", "LayerComparison", "Place", "compare"]


def compare(reference: Any, model: Any, /, *inputs: Array) -> Comparison:
    """Run both sides on the same inputs, and measure the error of each layer.

    Parameters
    ----------
    reference
        A `Model`, or the path of one. Of a float and a quantized model, the float one.
    model
        A second model, or another arithmetic or backend for the first.
    inputs
        The inputs of either side: one sample, or several stacked. The other side gets
        the same real values, in its own type and layout.
    """
    reference = as_model(reference)
    runs = Run(reference), Run(variant(reference, model))
    samples = Samples(runs[0].model, runs[1].model, inputs)
    meters: list[Meter] = []
    with np.errstate(all="ignore"):
        for sample in samples:
            for run, arrays in zip(runs, sample, strict=True):
                run.record(arrays)
            meters = meters or _meters(*runs, samples.order)
            for meter in meters:
                meter.add(*runs)
    return _summed_up(
        *runs, [meter for meter in meters if meter.measured], samples.count
    )


def _meters(reference: Run, model: Run, order: Sequence[int]) -> list[Meter]:
    if reference.recording.backend != model.recording.backend:
        reference.on_own_backend = model.on_own_backend = True
    found = matches(reference, model, order)
    bounds = clamped_next(reference.network)
    return [Meter(y, found, bounds.get(match.tensor)) for y, match in found.items()]


def _summed_up(
    reference: Run, model: Run, meters: Sequence[Meter], samples: int
) -> Comparison:
    theirs, ours = computed(reference.network), computed(model.network)
    layers = {meter.tensor: _layer(meter, theirs, ours, model) for meter in meters}
    for meter in meters:
        with np.errstate(all="ignore"):
            stale = meter.cone.stale_input(meter.match.tensor, reference, model)
        victim = layers[meter.tensor]
        if stale and stale[0] in layers and victim.merit < layers[stale[0]].merit:
            layers[stale[0]] = replace(layers[stale[0]], harm=Harm(victim, stale[1]))
    if not any(y in ours for y in layers):
        raise ArgumentError(
            f"no layer of {model.model.name} matches one of {reference.model.name} by "
            "name, structure or values"
        )
    return Comparison(
        reference=_side(reference),
        model=_side(model),
        samples=samples,
        layers=[k for y, k in layers.items() if y in ours or k.own.max or k.harm],
        only_in_reference=_left(theirs, {meter.match.tensor for meter in meters}),
        only_in_model=_left(ours, {meter.tensor for meter in meters}),
    )


def _layer(
    meter: Meter, theirs: dict[Tensor, Node], ours: dict[Tensor, Node], model: Run
) -> LayerComparison:
    y, (x, _, by) = meter.tensor, meter.match
    place = _place(y, ours.get(y))
    results = (z for layer in meter.cone.layers for z in layer.outputs)
    earlier = {ours[z].position for z in results if z in ours}
    return LayerComparison(
        **place._asdict(),
        reference=_place(x, theirs.get(x)),
        matched_by=by,
        includes=tuple(sorted(earlier - {place.position})),
        is_output=y in model.network.outputs,
        **meter.results(),
    )


def _place(tensor: Tensor, node: Node | None) -> Place:
    if node is None:
        return Place(None, "input", tensor.name or "")
    return Place(node.position, node.kind, tensor.name or node.name)


def _left(nodes: dict[Tensor, Node], matched: set[Tensor]) -> list[Place]:
    return [_place(y, node) for y, node in nodes.items() if y not in matched]


def _side(run: Run) -> Side:
    return Side(run.model.name, run.recording.backend, str(run.model.arithmetic))
