"""Building a model's network for each set of shapes, and keeping the latest few."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opsapi.arrays import HOST, Shape, move
from opsapi.backends import Backend
from opsapi.backends.base import Arrays
from opsapi.errors import ArgumentError, DescriptorError, ModelError
from opsapi.keeping import Kept
from opsapi.network.budget import Budget
from opsapi.network.builder import Network
from opsapi.network.graph import as_tensors
from opsapi.network.identity import identity_of, source_identity
from opsapi.network.instance import Instance
from opsapi.network.samples import bakes_in_one, keeps_apart
from opsapi.network.shapes import Call, as_samples, matched
from opsapi.network.source import Port, Source
from opsapi.network.values import NeedsInputs, is_setting
from opsapi.quant import Arithmetic

MOST_KEPT = 32
_MOST_READINGS = 1024
_TRIAL_ROWS = 2, 3, 192
"""A model that can be built for none of these is taken to be for one row only."""

UNBUILDABLE = ModelError, DescriptorError


class NeedsData(ArgumentError):
    """Shapes alone do not decide the network."""


class Instances:
    """A source's instances, each built when a call first needs it."""

    def __init__(
        self,
        source: Source | Network,
        arithmetic: Arithmetic,
        choice: tuple[Sequence[Backend], int | None],
        max_trips: int,
    ) -> None:
        self._source, self._arithmetic = source, arithmetic
        self._choice, self._max_trips = choice, max_trips
        self._identity = (
            source_identity(source, arithmetic) if isinstance(source, Source) else None
        )
        self._settings: tuple[int, ...] = ()
        """The positions of the inputs whose values decide shapes."""
        self._kept: Kept[Instance] = Kept(MOST_KEPT)
        self._readings: Kept[Call] = Kept(_MOST_READINGS)
        """Whether shapes whose first dimension is open were found to be samples."""

    def for_call(
        self, ports: Sequence[Port], shapes: Sequence[Shape], arrays: Arrays | None
    ) -> tuple[Instance, int | None]:
        """Return the instance for a call, and how many samples it stacks, if any."""
        call = matched(ports, shapes)
        samples = as_samples(ports, shapes) if call.count is None else None
        if samples is not None:
            read = partial(self._reading, call, samples, arrays)
            # Where values decide shapes, other values might be read otherwise.
            call = read() if self._settings else self._readings.get(call.shapes, read)
        return self.get(call.shapes, arrays), call.count

    def _reading(self, whole: Call, samples: Call, arrays: Arrays | None) -> Call:
        """Tell whether an open first dimension counts samples, or is a length.

        Where the model cannot be built for these rows, other numbers of rows tell
        whether it bakes in a 1, or is a sequence model that was given a wrong length.
        """
        try:
            one = self.get(samples.shapes, arrays)
        except (*UNBUILDABLE, ArgumentError):
            return whole
        for rows in dict.fromkeys([samples.count or 0, *_TRIAL_ROWS]):
            shapes = tuple(
                single if single == given else (rows, *single[1:])
                for single, given in zip(samples.shapes, whole.shapes, strict=True)
            )
            try:
                many = self.get(shapes, arrays)
            except UNBUILDABLE:
                continue
            apart = keeps_apart(one.plan.network, many.plan.network, rows)
            if not (apart or bakes_in_one(one.network, many.network)):
                return whole
            self._kept.discard((shapes, ()))
            break
        return samples

    def get(self, shapes: tuple[Shape, ...], arrays: Arrays | None = None) -> Instance:
        """Return the instance for these shapes, and if they matter, these values."""
        while True:
            settings = self._settings_at(shapes)
            if settings and arrays is None:
                raise NeedsData(
                    f"the values of input {settings[0]} decide this model's shapes"
                )
            values = {i: np.array(move(arrays[i], HOST)) for i in settings if arrays}
            if any(x.shape != shapes[i] for i, x in values.items()):
                raise ArgumentError("an input that decides shapes cannot be stacked")
            key = shapes, tuple((i, x.tobytes()) for i, x in values.items())
            try:
                return self._kept.get(key, partial(self._built, key, values))
            except NeedsInputs as needs:
                self._settings = tuple(sorted({*self._settings, *needs.args}))

    def _settings_at(self, shapes: Sequence[Shape]) -> list[int]:
        """An input with an open length is a setting only while it is short."""
        ports: Any = self._source.inputs
        return [k for k in self._settings if is_setting(shapes[k], ports[k].info)]

    def empty(self) -> Instance:
        """Return one that computes nothing, but knows the backend."""
        return Instance(Network(), self._arithmetic, None, self._choice)

    def _built(self, key: Any, values: dict[int, Any]) -> Instance:
        source = self._source
        net = (
            source
            if isinstance(source, Network)
            else self._network(source, key[0], values)
        )
        identity = identity_of(self._identity, key)
        instance = Instance(net, self._arithmetic, identity, self._choice)
        if net.budget:
            planned = instance.plan.network
            net.budget.check_peak(planned.layers, planned.outputs)
        return instance

    def _network(
        self, source: Source, shapes: Sequence[Shape], values: dict[int, Any]
    ) -> Network:
        net = Network(arithmetic=self._arithmetic, max_trips=self._max_trips)
        net.specializes, net.budget = True, _budget(source, shapes)
        for position, (port, shape) in enumerate(
            zip(source.inputs, shapes, strict=True)
        ):
            x = net.input(replace(port.info, shape=shape))
            if position in values:
                x.decided, x.stored = True, values[position]
        results = as_tensors(source.build(net, *net.inputs))
        for y, port in zip(results, source.outputs, strict=True):
            net.output(net.label(y, name=port.info.name))
        net.specializes = False
        return net


def _budget(source: Source, shapes: Sequence[Shape]) -> Budget | None:
    if source.file is None:
        return None
    return Budget(source.file_bytes, sum(map(math.prod, shapes)))
