"""The new network, in which each old tensor has a form for each way it is used."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opsapi.arrays import DType, is_float, limits
from opsapi.errors import ArgumentError
from opsapi.network.builder import Network
from opsapi.network.control import Deferred
from opsapi.network.evaluation import stored
from opsapi.network.graph import Layer, Node, Tensor
from opsapi.network.quantizer import scales
from opsapi.network.quantizer.affine import real_values
from opsapi.network.quantizer.planning import Plan
from opsapi.quant import TensorInfo
from opsapi.workloads import Dequantize, Quantize

Operands = Sequence[Tensor | None]


class Forms:
    """Adds to ``net``, with a Quantize or a Dequantize wherever a form is lacking.

    A *coding* is a `TensorInfo` whose shape does not matter.
    """

    def __init__(self, net: Network, plan: Plan) -> None:
        self.net, self.plan, self.dtype = net, plan, plan.settings.dtype
        self._forms: dict[Tensor, list[Tensor]] = {}
        self._names: set[str] = set()
        self._ends: set[Tensor] = set()
        """The new inputs and outputs so far, which keep their names."""

    def made(self, x: Tensor) -> Tensor:
        """Return the form in which a tensor is first there."""
        return self._forms[x][0]

    def real(self, x: Tensor) -> Tensor:
        """Return a tensor as it was."""
        if x.decided:
            return replace(x, network=self.net, stored=stored(x))
        return self._form(x, x.info, Dequantize()) if x.shaped else self.made(x)

    def coded(self, x: Tensor, coding: TensorInfo | None = None) -> Tensor:
        """Return a float tensor as codes: by default, the ones that it has already."""
        coding = coding or self._coding(x, self.dtype)
        if x.decided:
            return self.net.constant(scales.encoded(real_values(x), coding))
        return self._form(x, replace(coding, shape=x.shape), Quantize())

    def spanning(self, x: Tensor, *, least: float = 0) -> TensorInfo:
        """Return the coding of a tensor's range, with a scale of ``least`` or more."""
        return scales.spanning(self.plan.range_of(x), self.dtype, least=least)

    def _coding(self, x: Tensor, dtype: DType) -> TensorInfo:
        own = x.info if x not in self._forms else self.made(x).info
        if not (own.quantized and own.dtype.itemsize == dtype.itemsize):
            return scales.spanning(self.plan.range_of(x), dtype)
        zero_point = np.add(own.zero_point, limits(dtype)[0] - limits(own.dtype)[0])
        return TensorInfo((), dtype, scale=own.scale, zero_point=zero_point)

    def _form(self, x: Tensor, info: TensorInfo, conversion: Any) -> Tensor:
        forms, info = self._forms[x], replace(info, name=None)
        for form in forms:
            if replace(form.info, name=None) == info:
                return form
        forms.append(Tensor(self.net, info))
        name = f"{forms[0].name or 'tensor'}/{type(conversion).__name__}"
        self._place(conversion, forms[:1], forms[-1:], name)
        return forms[-1]

    # Adding to the network

    def input(self, x: Tensor, name: str | None, dtype: DType | None) -> None:
        """Add an input: as codes of ``dtype``, if that is given and it is float."""
        coding = self._end_coding(x, name, dtype) or x.info
        new = self.net.input(replace(coding, shape=x.shape, name=name))
        self._forms[x] = [self.net.label(new, index=x.index)]
        self._ends.add(new)

    def variable(self, name: str, start: Tensor, initial: Tensor) -> None:
        self.net.variable(name, initial)
        self._forms[start] = [self.net.read(name)]

    def layer(self, old: Layer, inputs: Operands, codings: Sequence[Any]) -> None:
        """Add a layer's new form. An output with a coding of None stays as it is."""
        results = []
        for y, coding in zip(old.outputs, codings, strict=True):
            info = replace(coding, shape=y.shape, name=None) if coding else y.declared
            results.append(Tensor(self.net, info, y.shaped))
            self._forms[y] = [self.net.label(results[-1], name=y.name, index=y.index)]
        self._place(old.descriptor, inputs, results, old.name)

    def output(self, y: Tensor, name: str | None, dtype: DType | None) -> None:
        """Add an output, which takes its name from the codes that it is made of."""
        coding = self._end_coding(y, name, dtype)
        net, result = self.net, self.coded(y, coding) if coding else self.real(y)
        if name and result not in self._ends:
            holder = net.labels.get(name, result)
            if holder is not result and holder not in self._ends:
                holder.name = None
                net.label(holder, name=f"{name}/{holder.dtype}")
            result.name, net.labels[name] = name, result
        net.output(result)
        self._ends.add(result)

    def _end_coding(
        self, x: Tensor, name: str | None, dtype: DType | None
    ) -> TensorInfo | None:
        if dtype is None or not (x.shaped and is_float(x.dtype)):
            return None
        if not self.plan.is_bounded(x):
            raise ArgumentError(f"{name or x!r} has no range that {dtype} can hold")
        return self._coding(x, dtype)

    def _place(
        self, descriptor: Any, inputs: Operands, outputs: Sequence[Tensor], name: str
    ) -> None:
        """Add a layer as a node of its own. `Network.add` takes no control flow."""
        net, position = self.net, len(self.net.nodes)
        name = f"{name}#{position}" if name in self._names else name
        self._names.add(name)
        tensors = tuple(inputs), tuple(outputs)
        net.place(descriptor, *tensors, name)
        deferred = isinstance(descriptor, Deferred)
        kind = descriptor.kind if deferred else type(descriptor).__name__
        net.nodes.append(Node(position, kind, name, *tensors, (net.layers[-1],)))
