"""The table of importers, and what an importer sees of its operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from opsapi import workloads
from opsapi.arrays import Array, Shape, is_float, is_integer
from opsapi.errors import ArgumentError
from opsapi.formats.tflite import schema
from opsapi.formats.tflite.container import Operator
from opsapi.formats.tflite.tables import flexbuffer_map
from opsapi.network import Network, Tensor
from opsapi.network.graph import as_tensors
from opsapi.quant import TensorInfo
from opsapi.workloads import Descriptor
from opsapi.workloads.descriptor import FUSED_BOUNDS

if TYPE_CHECKING:
    from opsapi.formats.tflite.graphs import Graph

Results: TypeAlias = Tensor | Sequence[Tensor]
Importer: TypeAlias = Callable[["Node"], Results]

BUILTINS: dict[str, Importer] = {}
CUSTOMS: dict[str, Importer] = {}
ON_COMPLEX: dict[str, Importer] = {}
"""What takes the place of `BUILTINS` for an operator that has a complex tensor."""

_MOST_INTEGERS = 2**16


def builtin(*names: str) -> Callable[[Importer], Importer]:
    """Register the importer of some builtin operators."""
    return _registering(BUILTINS, names)


def custom(*names: str) -> Callable[[Importer], Importer]:
    """Register the importer of some custom operators."""
    return _registering(CUSTOMS, names)


def _registering(
    table: dict[str, Importer], names: Sequence[str]
) -> Callable[[Importer], Importer]:
    def register(importer: Importer) -> Importer:
        table.update(dict.fromkeys(names, importer))
        return importer

    return register


@dataclass(eq=False)
class Node:
    """An operator that is being added to ``net``.

    Its importer returns a tensor for each output. Their stored values then stand under
    the quantization that the file gives. To refuse, it raises `ArgumentError`.
    """

    net: Network
    graph: Graph
    operator: Operator
    operands: Sequence[Tensor | None]
    ignores_wide_scales: bool = False
    """Whether integers of over 16 bits are whole numbers to it, even with a scale."""
    scratch_outputs: int = 0
    """How many last outputs are only a kernel's scratch space, and get no tensor."""

    def imported(self, importer: Importer) -> list[Tensor]:
        self.operands = [
            self.unscaled(x) if x and self._ignores_scale(x.info) else x
            for x in self.operands
        ]
        results = as_tensors(importer(self))
        self.expect_outputs(len(results) + self.scratch_outputs)
        declared = map(self.graph.info, self.operator.outputs)
        return list(map(self._as_declared, results, declared))

    def _ignores_scale(self, info: TensorInfo) -> bool:
        return self.ignores_wide_scales and info.quantized and info.dtype.itemsize > 2

    # Options

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def options(self) -> SimpleNamespace:
        """The builtin options, named as in the schema."""
        return self.operator.options

    @property
    def custom_options(self) -> dict[str, Any]:
        return flexbuffer_map(self.operator.custom_options.tobytes())

    def choice(self, option: str, words: Sequence[str]) -> Any:
        """Return the word for an option's code, which is 0 if there is none such."""
        code = getattr(self.options, option, 0)
        if not 0 <= code < len(words):
            raise ArgumentError(f"its option {option} has the unknown value {code}")
        return words[code]

    @property
    def padding(self) -> Any:
        return self.choice("padding", schema.PADDINGS)

    @property
    def activation(self) -> Any:
        """The fused activation, for a descriptor's field of that name."""
        if (word := self.any_activation) not in FUSED_BOUNDS:
            raise ArgumentError(f"a fused {word} is not supported here")
        return word

    @property
    def any_activation(self) -> Any:
        """The fused activation of a recurrent layer, which need not be a clamp."""
        return self.choice("fused_activation_function", schema.ACTIVATIONS)

    # Inputs

    def inputs(self, least: int | None = None, most: int | None = None) -> list[Any]:
        """Return ``least`` tensors, and up to ``most`` in all with None for omitted.

        With no counts, there may be any number, and none omitted.
        """
        given = list(self.operands)
        least = max(len(given), 1) if least is None else least
        most = most or least
        if not least <= len(given) <= most:
            wanted = least if least == most else f"{least} to {most}"
            raise ArgumentError(f"takes {wanted} inputs but has {len(given)}")
        if None in given[:least]:
            raise ArgumentError(f"input {given.index(None)} must not be omitted")
        return given + [None] * (most - len(given))

    def weighted(self, *operands: Any) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return an input, weights and a bias as the kernels read them."""
        x, weights, bias = operands or self.inputs(2, 3)
        if bias is not None and 0 in bias.shape:
            bias = None
        elif bias is not None and not is_float(x.dtype):
            bias = self.unscaled(bias)  # It is added to the sum, whatever its scale.
        weights = self.weights_for(x, weights)
        sums = getattr(self.options, "quantized_bias_type", None)
        if bias is None and x.dtype == np.int16 and sums == schema.TYPE_CODES["INT32"]:
            # Sums of 32 bits round otherwise, and descriptors tell them by the bias.
            bias = self.net.zeros(TensorInfo(weights.shape[:1], "int32"))
        return x, weights, bias

    def weights_for(self, x: Tensor, weights: Tensor) -> Tensor:
        """Beside a float input, old converters labelled int8 weights as uint8."""
        if not (is_float(x.dtype) and weights.dtype == np.uint8):
            return weights
        info = replace(weights.info, dtype=np.dtype(np.int8), zero_point=0)
        return self.net.add(workloads.Cast(dtype="int8"), weights, outputs=info)

    def shape(self, x: Tensor, *, rank: int) -> Shape:
        if rank != len(x.shape):
            raise ArgumentError(f"needs a tensor of {rank} axes but got {x}")
        return x.shape

    def value(self, x: Tensor) -> Array:
        """Return a tensor's array. If data decide it, we are called again in a run."""
        return self.net.known(x)

    def integers(self, x: Tensor) -> tuple[int, ...]:
        if not is_integer(x.dtype) or x.info.spec.nbytes > 8 * _MOST_INTEGERS:
            raise ArgumentError(f"needs a short list of integers but got {x}")
        return tuple(self.value(x).ravel().tolist())

    def integer(self, x: Tensor) -> int:
        self.scalar(x)
        return self.integers(x)[0]

    def scalar(self, x: Tensor) -> Any:
        if set(x.shape) - {1}:
            raise ArgumentError(f"needs a single value but got {x}")
        return self.value(x).item()

    def pairs(self, x: Tensor) -> tuple[tuple[int, int], ...]:
        if x.shape[1:] != (2,):
            raise ArgumentError(f"needs a pair of integers for each axis but got {x}")
        flat = self.integers(x)
        return tuple(zip(flat[::2], flat[1::2], strict=True))

    @property
    def intermediates(self) -> list[TensorInfo | None]:
        """Describe the tensors inside a kernel, which matter only for their scales."""
        indices = self.operator.intermediates
        return [None if k < 0 else self.graph.info(k) for k in indices]

    # Layers

    def add(self, descriptor: Descriptor, *inputs: Any, **named: Any) -> Results:
        """Add the layer that makes the outputs, of the file's types and scales."""
        like = [self.declared(k) for k in range(len(self.operator.outputs))]
        return self.net.add(descriptor, *inputs, like=like, **named)

    def move(self, descriptor: Descriptor, x: Tensor, *others: Any) -> Results:
        """Add a layer whose kernel works on the codes of ``x``, whatever the scales."""
        return self.net.add(descriptor, self.as_output(x), *others)

    def step(self, descriptor: Descriptor, *inputs: Any, **named: Any) -> Tensor:
        """Add an inner layer of one output, as `Network.add` does."""
        return self.net.add(descriptor, *inputs, **named)

    def steps(
        self, descriptor: Descriptor, *inputs: Any, **named: Any
    ) -> tuple[Tensor, ...]:
        """Add an inner layer of any number of outputs."""
        return as_tensors(self.net.add(descriptor, *inputs, **named))

    def constant(self, array: Array, info: TensorInfo | None = None) -> Tensor:
        return self.net.constant(np.asarray(array), info)

    def reshaped(self, x: Tensor, shape: Shape) -> Tensor:
        return x if x.shape == shape else self.step(workloads.Reshape(shape=shape), x)

    def unscaled(self, x: Tensor) -> Tensor:
        return self.net.reinterpret(x, TensorInfo(x.shape, x.dtype))

    def as_output(self, x: Tensor) -> Tensor:
        """Read the codes of ``x`` as the first output's, unless scales go by axis."""
        info = self.declared()
        by_axis = x.info.axis is not None or info.axis is not None
        return x if by_axis else self._as_declared(x, info)

    def _as_declared(self, x: Tensor, info: TensorInfo) -> Tensor:
        if x.dtype != info.dtype:
            raise ArgumentError(f"the file declares {info.dtype} in place of {x}")
        return relabelled(self.net, x, info)

    # Outputs

    def declared(self, output: int = 0, shape: Shape | None = None) -> TensorInfo:
        """Describe an output as the file does, whose shape may be out of date."""
        if output >= len(self.operator.outputs):
            raise ArgumentError(f"its output {output} is missing")
        info = self.graph.info(self.operator.outputs[output])
        if self._ignores_scale(info):
            info = TensorInfo(info.shape, info.dtype, name=info.name)
        return info if shape is None else replace(info, shape=shape)

    def expect_outputs(self, count: int) -> None:
        if count != (listed := len(self.operator.outputs)):
            raise ArgumentError(f"makes {count} outputs, but the file lists {listed}")

    def assign(self, position: int, value: Tensor) -> None:
        """Update the input at this position, if it is a variable tensor."""
        self.graph.assign(self.net, self.operator.inputs[position], value)


def relabelled(net: Network, x: Tensor, info: TensorInfo) -> Tensor:
    """Put the stored values of ``x`` under the quantization of ``info``."""
    old, new = ((t.scale, t.zero_point, t.axis) for t in (x.info, info))
    return x if old == new else net.reinterpret(x, info)
