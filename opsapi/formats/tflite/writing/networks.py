"""Writing a whole network: its layers in order, its state, and its inner networks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from opsapi.arrays import BOOL, FLOAT32, Array
from opsapi.formats.tflite.writing import control
from opsapi.formats.tflite.writing.flatbuffer import Slot, Subgraph, packed
from opsapi.formats.tflite.writing.recurrent import kept_state
from opsapi.formats.tflite.writing.refusals import Refusals
from opsapi.formats.tflite.writing.rounding import require_same_rounding
from opsapi.formats.tflite.writing.writer import Writer, require
from opsapi.network import Deferred, If, Layer, Network, Tensor, While
from opsapi.network.evaluation import bound, evaluate, needed
from opsapi.quant import Arithmetic, Infos, TensorInfo, code_of

Held = dict[Tensor, Slot]
Names = Sequence[str | None]

_UNKNOWN = TensorInfo((), FLOAT32)


def serialize(
    net: Network, arithmetic: Arithmetic, names: Names | None = None
) -> memoryview:
    """Return a file that LiteRT's reference kernels run as ``arithmetic`` does.

    ``names`` are those of the inputs and then the outputs.
    """
    subgraphs: list[Subgraph] = []
    _Export(arithmetic).main(Writer(subgraphs), net)
    _name(subgraphs[0], names or [x.name for x in (*net.inputs, *net.outputs)])
    return packed(subgraphs)


class _Export:
    def __init__(self, arithmetic: Arithmetic) -> None:
        self._arithmetic, self._refusals = arithmetic, Refusals()
        self._values: dict[Tensor, Array] = {}

    def main(self, w: Writer, net: Network) -> None:
        held = {x: w.input(x.info) for x in net.inputs}
        inside = set(self._kept_by_operators(net))
        outside = {k: v for k, v in net.variables.items() if k not in inside}
        control.declare_variables(
            w, {k: self._constant(v.initial) for k, v in outside.items()}
        )
        for name, variable in net.variables.items():
            start = variable.start
            if name in outside:
                held[start] = control.read(w, name, start.info)
            else:
                held[start] = Slot(start.info, variable=True)
        self._computed(w, held, [*net.outputs, *net.state.values()])
        self._refusals.check()
        for name in outside:
            control.assign(w, name, held[net.state[name]])
        w.finish([w.distinct(held[y]) for y in net.outputs])

    def _kept_by_operators(self, net: Network) -> Iterator[str]:
        """Find the variables that start from zero, and that one layer alone updates."""
        ends = [*net.outputs, *net.state.values()]
        layers, _ = needed(ends, lambda x: x.decided)
        uses = Counter([*ends, *(x for layer in layers for x in layer.operands)])
        own = {pair for layer in layers for pair in kept_state(layer)}
        for name, variable in net.variables.items():
            start, first = variable.start, self._constant(variable.initial).data
            alone = uses[start] == 1 and (start, net.state[name]) in own
            if alone and np.all(first == code_of(0, start.info)):
                yield name

    def _constant(self, x: Tensor) -> Slot:
        function_of = partial(bound, arithmetic=self._arithmetic)
        (data,) = evaluate([x], self._values, function_of)
        array, info = (data, x.info) if x.shaped else data
        return Slot(info, np.asarray(array), x.name)

    def _computed(self, w: Writer, held: Held, outputs: Sequence[Tensor]) -> list[Slot]:
        """Write the layers between the tensors that are held and these."""
        layers, leaves = needed(outputs, lambda x: x.decided or x in held)
        held |= {x: self._constant(x) for x in leaves if x not in held}
        for layer in sorted(layers, key=lambda layer: layer.serial):
            results = [Slot(y.info if y.shaped else _UNKNOWN) for y in layer.outputs]
            with self._refusals.noting(layer):
                inputs = [held[x] if x else None for x in layer.inputs]
                results = self._layer(w, layer, inputs)
            for tensor, slot in zip(layer.outputs, results, strict=True):
                held[tensor], slot.name = slot, slot.name or tensor.name
        return [held[y] for y in outputs]

    def _layer(self, w: Writer, layer: Layer, inputs: list[Slot | None]) -> list[Slot]:
        descriptor, given = layer.descriptor, [x for x in inputs if x]
        shaped = all(t.shaped for t in (*layer.operands, *layer.outputs))
        require(
            shaped and not isinstance(descriptor, Deferred), "shapes depend on data"
        )
        outputs = [replace(y.info, name=None) for y in layer.outputs]
        if isinstance(descriptor, If):
            return self._branch(w, descriptor, outputs, *given)
        if isinstance(descriptor, While):
            return self._loop(w, descriptor, given)
        require_same_rounding(layer, self._arithmetic)
        return w.export(descriptor, outputs, inputs)

    def _inner(
        self, w: Writer, net: Network, captures: Sequence[Tensor], slots: Sequence[Slot]
    ) -> list[Slot]:
        held = dict(zip([*net.inputs, *captures], slots, strict=True))
        return self._computed(w, held, net.outputs)

    def _branch(
        self, w: Writer, layer: If, outputs: Infos, test: Slot, *operands: Slot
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


def _name(graph: Subgraph, names: Names) -> None:
    """Give the inputs and outputs these names, and make all names differ."""
    defaults = [f"input_{k}" for k in range(len(graph.inputs))]
    defaults += [f"output_{k}" for k in range(len(graph.outputs))]
    ends = zip([*graph.inputs, *graph.outputs], names, defaults, strict=True)
    wanted = {slot: name or default for slot, name, default in ends}
    wanted |= {x: x.name for x in graph.slots() if x.name and x not in wanted}
    taken: set[str] = set()
    suffixes: defaultdict[str, Iterator[int]] = defaultdict(count)
    for slot, name in wanted.items():
        others = (f"{name}_{k}" if k else name for k in suffixes[name])
        slot.name = next(other for other in others if other not in taken)
        taken.add(slot.name)
