"""The layer of a node that was put off, since data decides its shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from opsapi.arrays import HOST, move
from opsapi.errors import ModelError
from opsapi.keeping import Kept
from opsapi.network.evaluation import interpreted
from opsapi.network.graph import Convert, Layer, Tensor, Undecided, Value, as_tensors
from opsapi.quant import Arithmetic, Function

if TYPE_CHECKING:
    from opsapi.network.builder import Network
    from opsapi.network.control import Prepare

_MOST_SHAPES = 32


@dataclass(frozen=True, kw_only=True)
class Deferred:
    """A node whose shapes depend on data, and which a run therefore converts.

    The last inputs and outputs are the values of ``variables``.
    """

    convert: Convert
    kind: str
    variables: tuple[str, ...]
    running: Callable[[Arithmetic], Network]
    """`Network.running` of the one that it was added to, whose limits hold."""

    def controlling(
        self, layer: Layer, arithmetic: Arithmetic, prepare: Prepare
    ) -> Function:
        return _Converter(self, layer, arithmetic)


class _Converter:
    """Runs a `Deferred`, which it converts once for each set of shapes.

    A node that turns out to need its inputs' values is converted in every run.
    """

    def __init__(self, node: Deferred, layer: Layer, arithmetic: Arithmetic) -> None:
        self._node, self._layer, self._arithmetic = node, layer, arithmetic
        self._functions: Kept[Function] = Kept(_MOST_SHAPES)
        self._needs_values = False

    def __call__(self, *given: Any) -> tuple[Any, ...]:
        values = list(map(_on_host, self._layer.operands, given))
        if not self._needs_values:
            infos = tuple(value.info for value in values)
            try:
                function = self._functions.get(infos, lambda: self._for_shapes(values))
            except (Undecided, ModelError) as error:
                self._needs_values = isinstance(error, Undecided)
            else:
                return function(*(value.array for value in values))
        net = self._node.running(self._arithmetic)
        try:
            results = self._converted(net, [_constant(net, x) for x in values])
            return self._as_declared(map(net.described, results))
        finally:
            vars(net).clear()  # Its cycles would keep this run's arrays.

    def _for_shapes(self, values: Sequence[Value]) -> Function:
        net = self._node.running(self._arithmetic)
        operands = [
            _constant(net, value) if x.decided else Tensor(net, value.info)
            for x, value in zip(self._layer.operands, values, strict=True)
        ]
        results = self._converted(net, operands)
        infos = [y.info for y in results]
        run = interpreted(operands, results, self._arithmetic)
        return lambda *arrays: self._as_declared(map(Value, run(*arrays), infos))

    def _converted(self, net: Network, operands: Sequence[Tensor]) -> list[Tensor]:
        """Add the node to a network. Return its outputs, and then the variables."""
        node, layer, given = self._node, self._layer, iter(operands)
        inputs = [x and next(given) for x in layer.inputs]
        count = len(inputs) - len(node.variables)
        net.state = dict(zip(node.variables, as_tensors(inputs[count:]), strict=True))
        wanted = [None] * (len(layer.outputs) - len(node.variables))
        results = net.node(
            node.convert,
            *inputs[:count],
            kind=node.kind,
            name=layer.name,
            outputs=wanted,
        )
        if len(results) != len(wanted):
            raise ModelError(
                f"{layer.name!r} has {len(results)} outputs but {len(wanted)} were "
                "declared; after a shape that depends on data, list them in like="
            )
        return [*results, *(net.state[name] for name in node.variables)]

    def _as_declared(self, results: Iterable[Value]) -> tuple[Any, ...]:
        pairs = zip(results, self._layer.outputs, strict=True)
        return tuple(value.array if y.shaped else value for value, y in pairs)


def _on_host(tensor: Tensor, held: Any) -> Value:
    array, info = (held, tensor.info) if tensor.shaped else held
    return Value(move(array, HOST), info)


def _constant(net: Network, value: Value) -> Tensor:
    return Tensor(net, value.info, decided=True, stored=value.array)
