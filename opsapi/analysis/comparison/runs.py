"""One side's tensors for one sample, and computing some again from other values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from opsapi.analysis.comparison.structure import only_restates
from opsapi.analysis.costs import used_layers
from opsapi.arrays import HOST, Array, is_float, limits, move
from opsapi.network import Model, Network, Node, Tensor
from opsapi.network.evaluation import interpreted, needed
from opsapi.network.graph import Value
from opsapi.network.passes import between
from opsapi.network.planning import Plan
from opsapi.network.steps import on_backend
from opsapi.quant import Arithmetic, Function, TensorInfo


def computed(network: Network) -> dict[Tensor, Node]:
    """Map the results between the inputs and the outputs to their nodes."""
    used = {y for layer in used_layers(network) for y in layer.outputs if not y.decided}
    found: dict[Tensor, Node] = {}
    absorbed: dict[Tensor | None, list[str]] = {}
    for node in network.nodes:
        kinds = [kind for x in node.inputs for kind in absorbed.get(x, [])]
        # A node that does the work of unused ones before it goes by their names too.
        whole = replace(node, kind="+".join([*kinds, node.kind]))
        for y in node.outputs:
            if y in used:
                found.setdefault(y, whole)
            elif not (y.decided or only_restates(node)):
                absorbed[y] = [*kinds[-2:], node.kind]
    return found


def real(info: TensorInfo, codes: Array) -> Array:
    """Decode as a Dequantize layer does, and widen to float64."""
    return np.asarray(info.dequantize(codes) if info.quantized else codes, np.float64)


def encoded(info: TensorInfo, values: Array) -> Array:
    if info.quantized:
        return np.asarray(info.quantize(values))
    if not (is_float(info.dtype) or info.dtype == bool):
        values = np.clip(np.rint(values), *limits(info.dtype))
    return np.asarray(values).astype(info.dtype)


class Run:
    """Call `record` for each sample; the other methods are about the latest."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.on_own_backend = False
        """Whether `recomputed` uses the model's backend, and not NumPy."""
        self._functions: dict[tuple[Tensor, ...], Function] = {}

    def record(self, inputs: Sequence[Array]) -> None:
        self._inputs, backend = inputs, self.model.options["backend"]
        self.recording = self.model.record(*inputs, backend=backend)
        self.network = net = self.recording.network
        self.array, self.info = self.recording.tensor, self.recording.info
        self._order = {
            y: k for k, layer in enumerate(net.layers) for y in layer.outputs
        }

    def real(self, tensor: Tensor) -> Array:
        return real(self.info(tensor), self.array(tensor))

    def reals(self) -> dict[Tensor, Array]:
        """Return the values of the inputs and of the nodes' results, as float32."""
        tensors = [*self.network.inputs, *computed(self.network)]
        return {x: self.real(x).astype(np.float32) for x in tensors}

    def changes(self, arrays: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
        """Keep the arrays that are not as recorded."""
        return {
            tensor: x
            for tensor, x in arrays.items()
            if x.tobytes() != self.array(tensor).tobytes()
        }

    def recomputed(self, tensor: Tensor, changes: Mapping[Tensor, Array]) -> Array:
        """Return the real values that a tensor would have, had others been these."""
        if tensor in changes or not changes:
            return real(self.info(tensor), changes.get(tensor, self.array(tensor)))
        reached = self._reached(tensor, changes)
        _, leaves = needed([tensor], lambda x: x in changes or x not in reached)
        inputs = [x for x in leaves if not x.decided]
        arrays = [changes.get(x, self.array(x)) for x in inputs]
        (held,) = self._function(inputs, tensor)(
            *(
                array if x.shaped else Value(array, self.info(x))
                for x, array in zip(inputs, arrays, strict=True)
            )
        )
        array, info = (held, tensor.info) if tensor.shaped else held
        return real(info, move(array, HOST))

    def _reached(self, end: Tensor, changes: Mapping[Tensor, Array]) -> set[Tensor]:
        """Find what the changes reach, up to ``end``."""
        reached, order = set(changes), self._order
        first = min(order.get(x, -1) for x in changes) + 1
        for layer in self.network.layers[first : order.get(end, -1) + 1]:
            if not reached.isdisjoint(layer.operands):
                reached.update(y for y in layer.outputs if not y.decided)
        return reached

    def _function(self, inputs: Sequence[Tensor], output: Tensor) -> Function:
        key, arithmetic = (output, *inputs), self.model.arithmetic
        if key not in self._functions:
            make = self._prepared if self.on_own_backend else interpreted
            self._functions[key] = make(inputs, [output], arithmetic)
        return self._functions[key]

    def _prepared(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        arithmetic: Arithmetic,
    ) -> Function:
        steps = self.model.steps(*self._inputs)
        backends = [step.prepared.backend for step in steps if step.prepared]
        if not backends or self.recording.backend == "numpy":
            return interpreted(inputs, outputs, arithmetic)
        plan = Plan(between(inputs, outputs, arithmetic))
        return on_backend(plan.prepare(list(dict.fromkeys(backends))).runner)
