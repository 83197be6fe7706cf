"""Every tensor of one run."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from opsapi.arrays import HOST, Array
from opsapi.backends import get_backend
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.network.builder import Network
from opsapi.network.evaluation import bound, evaluate
from opsapi.network.graph import Tensor, Value
from opsapi.network.passes import between
from opsapi.network.planning import Plan
from opsapi.network.steps import Steps, placed
from opsapi.quant import Arithmetic, TensorInfo
from opsapi.workloads.selection import Selection

__all__ = ["Recording"]

Key: TypeAlias = str | int | Tensor


class Recording:
    """The tensors of one run of ``network``, before any pass. They are read-only."""

    def __init__(
        self,
        network: Network,
        values: dict[Tensor, Any],
        arithmetic: Arithmetic,
        backend: str,
        name: str,
    ) -> None:
        self.network, self.arithmetic = network, arithmetic
        self.backend, self.name = backend, name
        self._values = values

    def find(self, key: Key, /) -> Tensor:
        """Return the tensor of this name, or of this index in the file."""
        return (
            key
            if isinstance(key, Tensor)
            else look_up(self.network.labels, key, "tensor")
        )

    def tensor(self, key: Key, /, *, dequantize: bool = False) -> Array:
        """Return a tensor's stored values, or the real ones that they stand for."""
        array, info = self._value(self.find(key))
        return info.dequantize(array) if dequantize and info.quantized else array

    def info(self, key: Key, /) -> TensorInfo:
        """Describe a tensor as it was in this run."""
        return self._value(self.find(key)).info

    @property
    def outputs(self) -> tuple[Array, ...]:
        return tuple(map(self.tensor, self.network.outputs))

    def _value(self, tensor: Tensor) -> Value:
        function_of = partial(bound, arithmetic=self.arithmetic)
        (held,) = evaluate([tensor], self._values, function_of)
        array, info = (held, tensor.info) if tensor.shaped else held
        view = np.asarray(array).view()
        view.flags.writeable = False
        return Value(view, info)


def look_up(entries: Mapping[Any, Any], key: Any, what: str) -> Any:
    if isinstance(key, bool) or not isinstance(key, str | int | np.integer):
        raise ArgumentTypeError(f"a {what} goes by its name or number but got {key!r}")
    if key in entries:
        return entries[key]
    names = [name for name in entries if isinstance(name, str)]
    close = difflib.get_close_matches(key, names, 1) if isinstance(key, str) else []
    hint = f"; did you mean {close[0]!r}?" if close else ""
    raise ArgumentError(f"there is no {what} {key!r}{hint}")


def record(
    net: Network, arrays: Sequence[Array], options: Mapping[str, Any]
) -> Recording:
    """Run a network on its inputs and its state, with a model's options."""
    inputs = [*net.inputs, *(variable.start for variable in net.variables.values())]
    outputs = [y for layer in net.layers for y in layer.outputs if not y.decided]
    values = dict(zip(inputs, arrays, strict=True))
    arithmetic, backends = options["arithmetic"], options["backend"]
    if backends in (None, (get_backend("numpy"),)):
        evaluate(outputs, values, partial(bound, arithmetic=arithmetic))
        return Recording(net, values, arithmetic, "numpy", options["name"])
    plan = Plan(between(inputs, outputs, arithmetic))
    selection = Selection(plan.prepare, backends, options["threads"])
    backend, runner, _ = selection.for_arrays_in(None)
    run = Steps(plan.steps[runner], plan.network.inputs, plan.network.outputs)
    for tensor, held in zip(outputs, run(*arrays), strict=True):
        values[tensor] = placed([held], HOST)[0] if tensor.shaped else held
    return Recording(net, values, arithmetic, backend.name, options["name"])
