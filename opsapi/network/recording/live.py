"""Making a recording, reading it, and resuming from a changed tensor."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from opsapi.arrays import HOST, Array, dtype_of, is_array, is_float, move
from opsapi.backends import Backend, CpuBackend, CudaBackend, get_backend
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.files import PathLike
from opsapi.network.builder import Network
from opsapi.network.control import hosted
from opsapi.network.evaluation import bound, evaluate, read_only
from opsapi.network.graph import Layer, Node, Tensor, Value
from opsapi.network.identity import identity_of
from opsapi.network.instance import Instance
from opsapi.network.passes import between
from opsapi.network.planning import Plan
from opsapi.network.recording.archive import Archive
from opsapi.network.recording.archiving import archived
from opsapi.network.recording.layers import RecordedLayer, inside
from opsapi.network.recording.reading import look_up, shown
from opsapi.network.recording.resuming import check_in_use, following, views
from opsapi.network.steps import on_backend
from opsapi.quant import Arithmetic, TensorInfo
from opsapi.text import table
from opsapi.workloads import Dequantize, Quantize
from opsapi.workloads.selection import Prepared, Selection

if TYPE_CHECKING:
    from opsapi.network.model import Model

__all__ = ["Recording"]

Key: TypeAlias = str | int | Tensor
Chosen: TypeAlias = Iterable[str | int] | None


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """The tensors of one run of ``network``, before any pass. They are read-only."""

    network: Network
    arithmetic: Arithmetic
    backend: str
    name: str
    make_model: Callable[..., Model]
    _values: dict[Tensor, Any]
    _replaced: frozenset[Tensor] = field(default_factory=frozenset)
    _nodes: dict[Any, Node] = field(default_factory=dict)

    def find(self, key: Key, /) -> Tensor:
        """Return the tensor of this name, or of this index in the file."""
        if not isinstance(key, Tensor):
            return look_up(self.network.labels, key, "tensor")
        if not (key.decided or key in self._values):
            raise ArgumentError(f"{key} is not of the recorded network")
        return key

    def tensor(self, key: Key, /, *, dequantize: bool = False) -> Array:
        """Return a tensor's stored values, or the real ones that they stand for."""
        return shown(*self._value(self.find(key)), dequantize)

    def info(self, key: Key, /) -> TensorInfo:
        """Describe a tensor as it was in this run."""
        tensor = self.find(key)
        return tensor.info if tensor.shaped else self._value(tensor).info

    @property
    def outputs(self) -> tuple[Array, ...]:
        return tuple(map(self.tensor, self.network.outputs))

    def _value(self, tensor: Tensor) -> Value:
        function_of = partial(bound, arithmetic=self.arithmetic)
        (held,) = evaluate([tensor], self._values, function_of)
        array, info = (held, tensor.info) if tensor.shaped else held
        return Value(read_only(array), info)

    @property
    def positions(self) -> list[int]:
        """The numbers that `layer` takes."""
        return [node.position for node in self.network.nodes]

    def node(self, key: str | int, /) -> Node:
        """Return the operator at this position in the file, or of this name."""
        if not self._nodes:
            nodes = self.network.nodes
            self._nodes.update({k: n for n in nodes for k in (n.position, n.name)})
        return look_up(self._nodes, key, "layer")

    def layer(self, key: str | int, /) -> RecordedLayer:
        """Return an operator's tensors, accumulators, multipliers, shifts and clamp."""
        node = self.node(key)
        return RecordedLayer(
            node.position,
            node.kind,
            node.name,
            tuple(x and self.tensor(x) for x in node.inputs),
            tuple(map(self.tensor, node.outputs)),
            tuple(self.info(x) if x else None for x in node.inputs),
            tuple(map(self.info, node.outputs)),
            *inside(node, self.arithmetic, self.tensor),
            node,
            self,
        )

    def resume(self, replacements: Mapping[Key, Array], /) -> Recording:
        """Replace some tensors, and compute on NumPy all that follows from them.

        It returns a new recording, in which earlier replacements still hold.
        """
        if not isinstance(replacements, Mapping):
            raise ArgumentTypeError("resume takes a dict from tensors to their arrays")
        given = {
            self.find(key): self._checked(key, array)
            for key, array in replacements.items()
        }
        check_in_use(self.network, given)
        given |= views(self.network, given)
        stale = following(self.network, set(given), self._replaced)
        values = {x: held for x, held in self._values.items() if x not in stale} | given
        function_of = partial(bound, arithmetic=self.arithmetic)
        evaluate(_computed(self.network), values, function_of)
        replaced = self._replaced.union(given)
        return replace(self, backend="numpy", _values=values, _replaced=replaced)

    def _checked(self, key: Key, array: Any) -> Any:
        info = self.info(key)
        if not is_array(array) or dtype_of(array) != info.dtype:
            got = dtype_of(array) if is_array(array) else type(array).__name__
            hint = "; info(...).quantize encodes real values" * info.quantized
            raise ArgumentTypeError(
                f"tensor {key!r} takes an array of {info.dtype} but got {got}{hint}"
            )
        array = np.array(move(array, HOST))
        if not self.find(key).shaped:
            return Value(array, replace(info, shape=array.shape))
        if array.shape != info.shape:
            raise ArgumentError(
                f"tensor {key!r} has shape {info.shape} but got {array.shape}"
            )
        return array

    def archive(self, layers: Chosen = None, *, internals: bool = True) -> Archive:
        """Gather as plain data all layers, or those named, to save or to export.

        Without ``internals`` it leaves out the accumulators, multipliers and shifts.
        """
        return archived(self, layers, internals)

    def save(self, folder: PathLike, /, layers: Chosen = None) -> None:
        """`Archive.save`, for all layers or some."""
        self.archive(layers).save(folder)

    def export_c(
        self, path: PathLike, /, layers: Chosen = None, **options: Any
    ) -> None:
        """`Archive.export_c`, for all layers or some."""
        self.archive(layers).export_c(path, **options)

    def export_hex(self, folder: PathLike, /, layers: Chosen = None) -> None:
        """`Archive.export_hex`, for all layers or some."""
        self.archive(layers).export_hex(folder)

    def __str__(self) -> str:
        rows = [
            (
                node.position,
                node.kind,
                "" if y.index is None else y.index,
                self.info(y).spec,
                y.name or "",
            )
            for node in self.network.nodes
            for y in node.outputs
        ]
        return "\n".join(table([">layer", "kind", ">tensor", "type", "name"], rows))

    def __repr__(self) -> str:
        return f"<Recording of {self.name} on {self.backend} under {self.arithmetic}>"


def _computed(net: Network) -> list[Tensor]:
    return [y for layer in net.layers for y in layer.outputs if not y.decided]


def record(
    instance: Instance,
    arrays: Sequence[Array],
    options: Mapping[str, Any],
    backends: tuple[Backend, ...] | None,
    make_model: Callable[..., Model],
) -> Recording:
    """Run a network on its inputs and its state, with a model's options."""
    net, arithmetic, used = instance.network, options["arithmetic"], "numpy"
    inputs = [*net.inputs, *(variable.start for variable in net.variables.values())]
    values, outputs = dict(zip(inputs, arrays, strict=True)), _computed(net)
    if not (backends or _like_numpy(options["backend"], net)):
        backends = options["backend"]
    if backends in (None, (get_backend(used),)):
        evaluate(outputs, values, instance.function_of)
    else:

        def prepare() -> Prepared:
            identity = identity_of(instance.plan.identity, "recording")
            plan = Plan(between(inputs, outputs, arithmetic), identity)
            selection = Selection(plan.prepare, backends, options["threads"])
            return selection.for_arrays_in(None)

        backend, runner, _ = instance.recorders.get(repr(backends), prepare)
        used, run = backend.name, on_backend(runner)
        for tensor, held in zip(outputs, run(*arrays), strict=True):
            values[tensor] = move(held, HOST) if tensor.shaped else held
    return Recording(net, arithmetic, used, options["name"], make_model, values)


def _like_numpy(backends: Sequence[Backend] | None, net: Network) -> bool:
    """Tell whether compiled code gives NumPy's bits, as it does for all but floats."""
    compiled = all(type(b) in (CpuBackend, CudaBackend) for b in backends or ())
    return compiled and all(map(_is_exact, net.layers))


def _is_exact(layer: Layer) -> bool:
    if type(layer.descriptor) in (Quantize, Dequantize):
        return True
    tensors = [x for x in (*layer.operands, *layer.outputs) if not x.decided]
    return not hosted(layer) and not any(is_float(x.dtype) for x in tensors)
