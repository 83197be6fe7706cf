"""One operator of a recording: looking inside it, and cutting it out."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from opsapi.arrays import INT32, Array, is_integer, limits, quietly
from opsapi.errors import ArgumentError
from opsapi.files import PathLike
from opsapi.network.builder import Network
from opsapi.network.control import hosted
from opsapi.network.evaluation import binder, bound, needed, read_only, stored
from opsapi.network.graph import Layer, Node, Tensor
from opsapi.network.passes import between
from opsapi.network.recording.reading import LayerValues, Rescaling
from opsapi.network.stretches import Stretch
from opsapi.quant import Arithmetic, Constant, Function, Infos, TensorInfo, tap
from opsapi.workloads import Workload

if TYPE_CHECKING:
    from opsapi.network.model import Model
    from opsapi.network.recording.live import Recording

__all__ = ["RecordedLayer"]


@dataclass(frozen=True, eq=False, repr=False)
class RecordedLayer(LayerValues):
    """An operator's values, and the operator itself, to run on its own."""

    node: Node
    recording: Recording

    @property
    def arguments(self) -> tuple[Array, ...]:
        """What `workload` and `model` took in this run: no constants, but any state."""
        return tuple(map(self.recording.tensor, self._free()))

    def workload(self, **options: Any) -> Workload:
        """Return this operator alone, under its model's arithmetic."""
        net = self._network()
        options = {"arithmetic": net.arithmetic, "name": self.name, **options}
        if any(map(hosted, net.layers)):
            raise ArgumentError(f"{self} runs on the host, which takes a model()")
        if _is_one_layer(net):
            (layer,) = net.layers
            descriptor, inputs = layer.descriptor, layer.inputs
        else:
            constants = _stretch(net, net.arithmetic).constants
            descriptor, inputs = _Layers(net), (*net.inputs, *constants)
        operands = [_operand(x) if x else None for x in inputs]
        return Workload(descriptor, operands, [y.info for y in net.outputs], **options)

    def model(self, **options: Any) -> Model:
        """Return this operator alone, as a model."""
        return self.recording.make_model(
            self._network(), **{"name": self.name} | options
        )

    def save(self, path: PathLike, /, *, arithmetic: str | None = None) -> None:
        """Write this operator alone, as a ``.tflite`` file.

        One that rounds otherwise than LiteRT is refused, unless with ``"litert"``.
        """
        self.model(arithmetic=arithmetic).save(path)

    def _free(self) -> list[Tensor]:
        made = {y for layer in self.node.layers for y in layer.outputs}
        _, leaves = needed(self.node.outputs, lambda x: x.decided or x not in made)
        return [x for x in leaves if not x.decided]

    def _network(self) -> Network:
        inputs = self._free()
        if not all(x.shaped for x in inputs):
            raise ArgumentError(f"{self} cannot stand alone: its shapes depend on data")
        net = between(inputs, self.node.outputs, self.recording.arithmetic)
        net.arithmetic = replace(net.arithmetic.in_layer(self.node.name), layers={})
        return net


def _is_one_layer(net: Network) -> bool:
    if len(net.layers) != 1 or list(net.layers[0].outputs) != net.outputs:
        return False
    return [x for x in net.layers[0].operands if not x.decided] == net.inputs


def _operand(x: Tensor) -> Constant | TensorInfo:
    if not x.decided:
        return x.info
    constant = Constant(stored(x))
    constant.info = x.info
    return constant


def _stretch(net: Network, arithmetic: Arithmetic) -> Stretch:
    return Stretch(net.layers, net.inputs, net.outputs, binder(arithmetic))


@dataclass(frozen=True)
class _Layers:
    """The descriptor of an operator that became several layers, or none."""

    converts: ClassVar[bool] = True

    network: Network

    def infer(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return tuple(y.info for y in self.network.outputs)

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        return _stretch(self.network, arithmetic).bound()

    def __repr__(self) -> str:
        return " + ".join(str(x.descriptor) for x in self.network.layers) or "Identity"


def inside(
    node: Node, arithmetic: Arithmetic, array_of: Callable[[Tensor], Array]
) -> tuple[tuple[Rescaling, ...], tuple[Any, Any] | None]:
    """Run an operator's quantized layers again, to get its rescalings and its clamp."""
    rescalings: list[Rescaling] = []
    clamp = None
    for layer in filter(_is_quantized, node.layers):
        heard = _listened(layer, arithmetic, list(map(array_of, layer.operands)))
        rescalings += [_rescaling(point, layer) for point in heard.points]
        y = layer.outputs[0].info
        if heard.bounds:
            clamp = tuple(np.squeeze(end).tolist() for end in heard.bounds)
        elif y.quantized and heard.points:
            clamp = limits(y.dtype)
    return tuple(rescalings), clamp


def _is_quantized(layer: Layer) -> bool:
    if hasattr(layer.descriptor, "controlling") or layer.outputs[0].decided:
        return False
    return any(x.info.quantized for x in (*layer.operands, *layer.outputs))


@quietly
def _listened(layer: Layer, arithmetic: Arithmetic, arrays: Sequence[Array]) -> tap.Tap:
    with tap.listening() as heard:
        function = bound(layer, arithmetic)
    for point in heard.points:  # What passed so far was a table being built.
        point.passed.clear()
    function(*arrays)
    return heard


def _rescaling(point: tap.Point, layer: Layer) -> Rescaling:
    def flat(values: Any, dtype: Any = None) -> Array | None:
        return None if values is None else read_only(np.asarray(values, dtype).ravel())

    return Rescaling(
        _accumulators(point.passed, layer),
        flat(point.ratio),
        flat(point.multiplier, INT32),
        flat(point.shift, INT32),
    )


def _accumulators(passed: Sequence[Array], layer: Layer) -> Array | None:
    """Give them as int32; as int64 where inputs of 16 bits or their size need that."""
    if not passed or not is_integer(passed[0].dtype):
        return None
    sums = np.asarray(passed[0]) if len(passed) == 1 else np.stack(passed)
    x, y = layer.operands[0], layer.outputs[0]
    if (
        len(passed) == 1
        and sums.size == math.prod(y.shape)
        and sums.ndim != len(y.shape)
    ):
        sums = sums.reshape(y.shape)
    narrow = sums.astype(INT32, order="C")
    wide = x.dtype.itemsize == 2 or not np.array_equal(narrow, sums)
    return read_only(sums.astype(np.int64, order="C") if wide else narrow)
