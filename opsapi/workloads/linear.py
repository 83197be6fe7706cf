"""Descriptors of matrix products."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

from opsapi import ops
from opsapi.arrays import Shape, checks
from opsapi.ops.linear import fully_connected_shape, matmul_shape
from opsapi.ops.products import weight_order
from opsapi.quant import Samples, TensorInfo
from opsapi.workloads.descriptor import FUSED_BOUNDS, FusedActivation, blaming
from opsapi.workloads.weighted import Product, Weighted

__all__ = ["BatchMatMul", "FullyConnected"]


@dataclass(frozen=True, slots=True, kw_only=True)
class FullyConnected(Weighted):
    """`ops.fully_connected` of the inputs ``x``, ``weights`` and perhaps ``bias``.

    ``asymmetric_quantize_inputs`` is LiteRT's option for a float ``x`` that meets int8
    weights. ``sparse`` says that a file stores int8 weights sparsely, for which LiteRT
    has other kernels.
    """

    keep_num_dims: bool = False
    weight_layout: str = "OI"
    activation: FusedActivation = "none"
    asymmetric_quantize_inputs: bool = False
    sparse: bool = False

    def __post_init__(self) -> None:
        with blaming(self):
            for name in ("keep_num_dims", "asymmetric_quantize_inputs", "sparse"):
                checks.flag(name, getattr(self, name))
            checks.choice("activation", self.activation, FUSED_BOUNDS)
            weight_order(self.weight_layout, "OI")

    def product(self, x: Shape, weights: Shape) -> Product:
        keep, layout = self.keep_num_dims, self.weight_layout
        shape = fully_connected_shape(x, weights, keep, layout)
        depth, lead = weights[layout.index("I")], shape[:-1]
        return Product(
            family="sparse_fully_connected" if self.sparse else "fully_connected",
            operator=partial(
                ops.fully_connected, keep_num_dims=keep, weight_layout=layout
            ),
            shape=shape,
            terms=depth,
            axis=len(lead),
            weight_axis=layout.index("O"),
            samples=Samples(
                (math.prod(lead), depth, 1), (*lead, 1), self.asymmetric_quantize_inputs
            ),
            activation=self.activation,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class BatchMatMul(Weighted):
    """`ops.batch_matmul` of the inputs ``x`` and ``y``.

    ``y`` plays the weights: it may have a scale for each column of the result, and
    may be int8 beside a float ``x``, as in `FullyConnected`.
    """

    transpose_x: bool = False
    transpose_y: bool = False
    asymmetric_quantize_inputs: bool = False

    def __post_init__(self) -> None:
        with blaming(self):
            for name in ("transpose_x", "transpose_y", "asymmetric_quantize_inputs"):
                checks.flag(name, getattr(self, name))

    def infer(self, x: TensorInfo, y: TensorInfo) -> tuple[TensorInfo]:  # type: ignore[override]
        return Weighted.infer(self, x, y)

    def product(self, x: Shape, weights: Shape) -> Product:
        flip_x, flip_y = self.transpose_x, self.transpose_y
        shape = matmul_shape(x, weights, flip_x, flip_y)
        stack, rows, depth = math.prod(x[:-2]), shape[-2], x[-2 if flip_x else -1]
        view = (stack, depth, rows) if flip_x else (stack * rows, depth, 1)
        return Product(
            family="batch_matmul",
            operator=partial(ops.batch_matmul, transpose_x=flip_x, transpose_y=flip_y),
            shape=shape,
            terms=depth,
            axis=len(shape) - 1,
            weight_axis=len(weights) - (2 if flip_y else 1),
            samples=Samples(view, (*x[:-2], rows, 1), self.asymmetric_quantize_inputs),
        )
