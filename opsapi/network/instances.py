"""Building a model's network for each set of shapes, and keeping the latest few."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from opsapi.arrays import HOST, Shape, move
from opsapi.backends import Backend
from opsapi.backends.base import Arrays
from opsapi.errors import ArgumentError, DescriptorError, ModelError
from opsapi.network.builder import NeedsInputs, Network
from opsapi.network.graph import as_tensors
from opsapi.network.identity import identity_of, source_identity
from opsapi.network.instance import Instance
from opsapi.network.samples import keeps_apart
from opsapi.network.shapes import Call, as_samples, matched
from opsapi.network.source import Port, Source
from opsapi.quant import Arithmetic

MOST_KEPT = 32


class NeedsData(ArgumentError):
    """Shapes alone do not decide the network."""


class Instances:
    """A source's instances. Threads that race at worst build one twice."""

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
        self._kept: dict[Any, Instance] = {}
        self._apart: dict[tuple[Shape, ...], bool] = {}

    def for_call(
        self,
        ports: Sequence[Port],
        shapes: Sequence[Shape],
        arrays: Arrays | None,
        split: bool,
    ) -> tuple[Instance, int | None]:
        """Return the instance for a call, and how many samples it stacks, if any."""
        call = matched(ports, shapes)
        try:
            if split and call.count is None:
                call = self._stacked_if_alike(ports, call, arrays)
            return self.get(call.shapes, arrays), call.count
        except (ModelError, DescriptorError):
            # A file may leave its batch open, and yet bake a 1 into a layer.
            if call.count is None and (samples := as_samples(ports, shapes)):
                with suppress(ModelError, DescriptorError):
                    return self.get(samples.shapes, arrays), samples.count
            raise

    def _stacked_if_alike(
        self, ports: Sequence[Port], call: Call, arrays: Arrays | None
    ) -> Call:
        """Read an open leading dimension as samples, where that gives the same."""
        samples = as_samples(ports, call.shapes)
        if samples is None or not samples.count:
            return call
        if call.shapes not in self._apart:
            many, apart = self.get(call.shapes, arrays).plan.network, False
            with suppress(ModelError, DescriptorError, NeedsData):
                one = self.get(samples.shapes).plan.network
                apart = keeps_apart(one, many, samples.count)
            if apart:
                self._kept.pop((call.shapes, ()), None)
            self._apart[call.shapes] = apart
        return samples if self._apart[call.shapes] else call

    def get(self, shapes: tuple[Shape, ...], arrays: Arrays | None = None) -> Instance:
        """Return the instance for these shapes, and if they matter, these values."""
        while True:
            settings = self._settings
            if settings and arrays is None:
                raise NeedsData(
                    f"the values of input {settings[0]} decide this model's shapes"
                )
            values = {i: np.array(move(arrays[i], HOST)) for i in settings if arrays}
            if any(x.shape != shapes[i] for i, x in values.items()):
                raise ArgumentError("an input that decides shapes cannot be stacked")
            key = shapes, tuple((i, x.tobytes()) for i, x in values.items())
            try:
                instance = self._kept.pop(key, None) or self._built(key, values)
            except NeedsInputs as needs:
                self._settings = tuple(sorted({*self._settings, *needs.args}))
                continue
            self._kept[key] = instance
            for old in list(self._kept)[:-MOST_KEPT]:
                self._kept.pop(old, None)
            return instance

    def _built(self, key: Any, values: dict[int, Any]) -> Instance:
        source = self._source
        net = (
            source
            if isinstance(source, Network)
            else self._network(source, key[0], values)
        )
        identity = identity_of(self._identity, key)
        return Instance(net, self._arithmetic, identity, self._choice)

    def _network(
        self, source: Source, shapes: Sequence[Shape], values: dict[int, Any]
    ) -> Network:
        net = Network(arithmetic=self._arithmetic, max_trips=self._max_trips)
        net.specializes = True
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
