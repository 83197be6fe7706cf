"""Writing a whole network, or naming every layer of it that cannot be written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from opsapi import quant
from opsapi.arrays import BOOL
from opsapi.errors import ArgumentError, DescriptorError, ModelError
from opsapi.formats.tflite.writing import control
from opsapi.formats.tflite.writing.flatbuffer import Slot, Subgraph, packed
from opsapi.formats.tflite.writing.recurrent import STATE
from opsapi.formats.tflite.writing.writer import LITERT, Writer, require
from opsapi.network import If, Layer, Network, Tensor, While
from opsapi.network.evaluation import bound, evaluate, needed
from opsapi.quant import Arithmetic
from opsapi.workloads.choosing import chosen_rules

Held = dict[Tensor, Slot]


def serialize(network: Network, arithmetic: Arithmetic) -> bytes:
    """Return a file that LiteRT's reference kernels run as ``arithmetic`` does."""
    subgraphs: list[Subgraph] = []
    export = _Export(arithmetic)
    export.main(Writer(subgraphs), network)
    if export.refused:
        raise ModelError(export.complaint())
    return packed(subgraphs)


class _Export:
    def __init__(self, arithmetic: Arithmetic) -> None:
        self._arithmetic = arithmetic
        self._constants: Held = {}
        self._values: dict[Tensor, np.ndarray] = {}
        self.refused: dict[str, dict[str, None]] = {}
        """For each reason, the layers that it holds for."""

    def complaint(self) -> str:
        parts = (f"{', '.join(layers)}: {why}" for why, layers in self.refused.items())
        return f"a .tflite file cannot hold these layers. {'; '.join(parts)}"

    def main(self, w: Writer, net: Network) -> None:
        held = {x: w.input(x.info) for x in net.inputs}
        inside = set(self._kept_by_operators(net))
        outside = {k: v for k, v in net.variables.items() if k not in inside}
        first = {k: self._constant(v.initial) for k, v in outside.items()}
        control.declare_variables(w, first)
        for name, variable in net.variables.items():
            info = variable.start.info
            held[variable.start] = (
                control.read(w, name, info)
                if name in outside
                else Slot(info, variable=True)
            )
        ends = [net.state[name] for name in net.variables]
        results = self._computed(w, held, [*net.outputs, *ends])
        if self.refused:
            return
        for name, value in zip(net.variables, results[len(net.outputs) :], strict=True):
            if name in outside:
                control.assign(w, name, value)
        w.finish(list(map(w.distinct, results[: len(net.outputs)])))
        _name(w.graph, net)

    def _kept_by_operators(self, net: Network) -> Iterator[str]:
        """Find the variables that start from zero, and that one layer alone updates."""
        ends = [*net.outputs, *net.state.values()]
        layers, _ = needed(ends, lambda x: x.decided)
        uses = Counter([*ends, *(x for layer in layers for x in layer.operands)])
        for name, variable in net.variables.items():
            start, layer = variable.start, net.producers.get(net.state[name])
            if layer is None or uses[start] != 1:
                continue
            pairs = (
                p
                for kind, s in STATE.items()
                if isinstance(layer.descriptor, kind)
                for p in s.items()
            )
            own = [(layer.inputs[i], layer.outputs[o]) for i, o in pairs]
            zero = quant.code_of(0, start.info)
            at_rest = np.all(self._constant(variable.initial).data == zero)
            if at_rest and (start, net.state[name]) in own:
                yield name

    def _constant(self, x: Tensor) -> Slot:
        if x not in self._constants:
            (data,) = evaluate(
                [x], self._values, lambda it: bound(it, self._arithmetic)
            )
            array, info = (data, x.info) if x.shaped else data
            self._constants[x] = Slot(info, np.asarray(array), x.name)
        return self._constants[x]

    def _computed(self, w: Writer, held: Held, outputs: Sequence[Tensor]) -> list[Slot]:
        """Write the layers between the tensors that are held and these."""
        layers, leaves = needed(outputs, lambda x: x.decided or x in held)
        held |= {x: self._constant(x) for x in leaves if x not in held}
        for layer in layers:
            try:
                inputs = [held[x] if x else None for x in layer.inputs]
                results = self._layer(w, layer, inputs)
            except (ArgumentError, DescriptorError) as reason:
                label = f"{layer.name!r} ({_kind(layer)})"
                self.refused.setdefault(str(reason), {})[label] = None
                results = [
                    Slot(y.info if y.shaped else _UNKNOWN) for y in layer.outputs
                ]
            for tensor, slot in zip(layer.outputs, results, strict=True):
                held[tensor], slot.name = slot, slot.name or tensor.name
        return [held[y] for y in outputs]

    def _layer(self, w: Writer, layer: Layer, inputs: list[Slot | None]) -> list[Slot]:
        descriptor, given = layer.descriptor, [x for x in inputs if x]
        shaped = all(t.shaped for t in (*layer.operands, *layer.outputs))
        require(shaped and not hasattr(descriptor, "convert"), "shapes depend on data")
        outputs = [replace(y.info, name=None) for y in layer.outputs]
        if isinstance(descriptor, If):
            return self._branch(w, descriptor, outputs, *given)
        if isinstance(descriptor, While):
            return self._loop(w, descriptor, given)
        self._check_rounding(layer)
        return w.export(descriptor, outputs, inputs)

    def _check_rounding(self, layer: Layer) -> None:
        """Refuse a layer whose integers would change: a file names no arithmetic."""
        own = self._arithmetic.in_layer(layer.name)
        if own.rules != LITERT.rules:
            inputs: list[Any] = [x and x.info for x in layer.inputs]
            bound_to = layer.descriptor, inputs, [y.info for y in layer.outputs]
            ours, theirs = (chosen_rules(*bound_to, rules) for rules in (own, LITERT))
            require(
                ours == theirs,
                f"the arithmetic {own.name!r} rounds otherwise than LiteRT's reference "
                "kernels; to take their integers, use arithmetic='litert'",
            )

    def _inner(
        self, w: Writer, net: Network, captures: Sequence[Tensor], slots: Sequence[Slot]
    ) -> list[Slot]:
        held = dict(zip([*net.inputs, *captures], slots, strict=True))
        return self._computed(w, held, net.outputs)

    def _branch(
        self, w: Writer, layer: If, outputs: quant.Infos, test: Slot, *operands: Slot
    ) -> list[Slot]:
        numbers = []
        for net in (layer.then, layer.otherwise):
            inner = Writer(w.subgraphs)
            slots = [inner.input(x.info) for x in operands]
            results = self._inner(inner, net, layer.captures, slots)
            inner.finish(list(map(inner.distinct, results)))
            numbers.append(inner.number)
        return w.emit(
            "IF",
            [w.cast(test, BOOL), *operands],
            outputs,
            then_subgraph_index=numbers[0],
            else_subgraph_index=numbers[1],
        )

    def _loop(self, w: Writer, layer: While, inputs: Sequence[Slot]) -> list[Slot]:
        carried, test = len(layer.body.inputs), layer.condition
        loop = control.Loop(w, inputs[:carried], inputs[carried:], layer.trips)
        slots = loop.carried + loop.captured
        results = self._inner(loop.body, layer.body, layer.captures, slots)

        def holds(inner: Writer, slots: list[Slot]) -> Slot:
            assert test is not None
            return self._inner(inner, test, layer.captures, slots)[0]

        return loop.close(results[:carried], results[carried:], holds if test else None)


_UNKNOWN = quant.TensorInfo((), "float32")


def _kind(layer: Layer) -> str:
    deferred = hasattr(layer.descriptor, "convert")
    return layer.descriptor.kind if deferred else type(layer.descriptor).__name__


def _name(graph: Subgraph, net: Network) -> None:
    """Give the inputs and outputs the model's names, and make all names differ."""
    taken: set[str] = set()
    wanted: dict[Slot, str | None] = {}
    for side in ("input", "output"):
        pairs = zip(getattr(graph, f"{side}s"), getattr(net, f"{side}s"), strict=True)
        wanted |= {slot: x.name or f"{side}_{k}" for k, (slot, x) in enumerate(pairs)}
    wanted |= {slot: slot.name for slot in graph.slots() if slot not in wanted}
    for slot, name in wanted.items():
        if name:
            others = (f"{name}_{k}" if k else name for k in count())
            slot.name = next(other for other in others if other not in taken)
            taken.add(slot.name)
