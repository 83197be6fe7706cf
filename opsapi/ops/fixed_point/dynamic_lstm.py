"""The LSTM of float32 values and int8 matrices."""

from __future__ import annotations

import math
from collections.abc import Mapping

from opsapi.arrays import FLOAT32, Array
from opsapi.ops.fixed_point.lstm import stacked
from opsapi.ops.recurrent import RealCell, rows_times
from opsapi.quant import DynamicRange, Function, Samples, TensorInfo, dynamic_range


class DynamicCell(RealCell):
    """A real cell that quantizes each row on its way into a matrix product.

    It takes the matrices as codes, and all other weights as real values.
    """

    def __init__(
        self,
        real: RealCell,
        x: TensorInfo,
        hidden: TensorInfo,
        weights: Mapping[str, TensorInfo],
        rule: DynamicRange,
        *,
        asymmetric: bool,
    ) -> None:
        super().__init__(real.activation, real.cell_clip, real.projection_clip)

        def product(name: str, of: TensorInfo) -> Function:
            matrix, lead = stacked(weights, name), of.shape[:-1]
            rows, depth = matrix.shape
            return dynamic_range(
                rows_times,
                [TensorInfo((*lead, depth), FLOAT32), matrix],
                [TensorInfo((*lead, rows), FLOAT32)],
                rule,
                terms=depth,
                axis=len(lead),
                samples=Samples((math.prod(lead), depth, 1), (*lead, 1), asymmetric),
            )

        sources = {"input_to_{}": x, "recurrent_to_{}": hidden}
        if "projection" in weights:
            sources["projection"] = hidden
        self._products = {name: product(name, of) for name, of in sources.items()}

    def product(self, name: str, x: Array, matrix: Array) -> Array:
        return self._products[name](x, matrix)[0]
