"""The descriptor of top-k."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from opsapi import ops, quant
from opsapi.arrays import Array, checks
from opsapi.errors import ArgumentError
from opsapi.ops.reduction import index_type
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo
from opsapi.workloads.choosing import rule_for
from opsapi.workloads.descriptor import blaming, selected, settle
from opsapi.workloads.forwarding import check_unscaled
from opsapi.workloads.movement import infos_from

__all__ = ["TopK"]

_MOST_PASSES = 300


@dataclass(frozen=True, slots=True, kw_only=True)
class TopK:
    """`ops.top_k` of the input ``x``: values, and positions of type ``output_type``."""

    k: int
    axis: int = -1
    largest: bool = True
    output_type: str = "int32"

    def __post_init__(self) -> None:
        with blaming(self):
            settle(
                self,
                k=checks.integer("k", self.k, least=0),
                axis=checks.integer("axis", self.axis),
                largest=checks.flag("largest", self.largest),
                output_type=index_type("output_type", self.output_type).name,
            )

    @property
    def on_host(self) -> bool:
        """In a model, the host sorts where compiled code would make many passes."""
        return self.k > _MOST_PASSES

    def _operator(self) -> quant.Operator:
        top_k = partial(ops.top_k, k=self.k, axis=self.axis, largest=self.largest)
        return partial(top_k, dtype=self.output_type)

    def infer(self, x: TensorInfo) -> tuple[TensorInfo, TensorInfo]:
        with blaming(self):
            values, positions = infos_from(self._operator(), x)
            if x.axis == self.axis % len(x.shape):
                raise ArgumentError(
                    f"codes of different scales do not compare; Dequantize {x} first"
                )
        return selected(x, values.shape, x.axis), positions

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        check_unscaled(outputs[1])
        rule = rule_for(arithmetic, "movement", inputs, outputs[:1])
        recode = quant.requantizer(self.infer(*inputs)[0], outputs[0], rule)
        operator = self._operator()

        def run(codes: Array) -> tuple[Array, Array]:
            values, positions = operator(codes)
            return recode(values), positions

        return run
