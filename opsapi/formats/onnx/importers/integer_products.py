"""Importers of exact products of codes, whose zero points may come from data."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from opsapi.arrays import FLOAT32, INT32, Shape
from opsapi.formats.onnx.importers.convolution import convolved
from opsapi.formats.onnx.importers.linear import multiplied
from opsapi.formats.onnx.importers.quantization import Steps
from opsapi.formats.onnx.node import Node, Results, importer
from opsapi.network import Tensor
from opsapi.ops.common import along
from opsapi.quant import TensorInfo

_SUMS = TensorInfo((), INT32, scale=1)


class _Factor:
    """Codes whose zero point is in their description or, if it cannot be, apart."""

    def __init__(
        self, node: Node, x: Tensor, zero_point: Tensor | None, axis: int | None
    ) -> None:
        info = None
        if axis is not None or not zero_point or _single(zero_point):
            steps = Steps(node.constant(1, FLOAT32), zero_point, axis or 0)
            info = steps.info(node, x.shape, x.dtype)
        self._unit = TensorInfo(x.shape, x.dtype, scale=1)
        self._node, self.codes = node, node.coded(x, info or self._unit)
        self.apart = None if info or not zero_point else node.cast(zero_point, INT32)

    def ones(self, shape: Shape) -> Tensor:
        ones = self._node.constant(np.ones(shape, self.codes.dtype))
        return self._node.coded(ones, self._unit)


def _single(x: Tensor) -> bool:
    """Tell whether it has just one value."""
    return set(x.shape) <= {1}


def _centered(
    node: Node, product: Callable[[Tensor], Tensor], x: _Factor, ones: Shape
) -> Tensor:
    """Use that a linear ``f(x - z)`` is ``f(x) - z * f(ones)``. int32 wraps alike."""
    y = node.plain(product(x.codes))
    if x.apart is None:
        return y
    sums = node.plain(product(x.ones(ones)))
    return node.binary("sub", y, node.binary("mul", sums, x.apart))


def _aligned(node: Node, factor: _Factor, behind: int) -> None:
    """Make a zero point run along the axis of the result that has so many behind it."""
    if factor.apart is not None and _single(factor.apart):
        factor.apart = node.single(factor.apart)
    elif factor.apart is not None and len(factor.apart.shape) == 1:
        factor.apart = node.reshape(factor.apart, along(-1, 0, behind + 1))


@importer("MatMulInteger", since=10)
def _mat_mul_integer(node: Node) -> Results:
    return _matrix_product(node, *node.padded(4))


def _matrix_product(
    node: Node, a: Tensor, b: Tensor, a_point: Tensor | None, b_point: Tensor | None
) -> Tensor:
    rows, columns = _Factor(node, a, a_point, None), _Factor(node, b, b_point, -1)
    _aligned(node, rows, len(b.shape) > 1)
    _aligned(node, columns, 0)
    row = (*[1] * (len(a.shape) - 1), a.shape[-1])
    column = (b.shape[-2], 1) if len(b.shape) > 1 else b.shape

    def product(x: Tensor) -> Tensor:
        return _centered(
            node, partial(multiplied, node, x, like=_SUMS), columns, column
        )

    return _centered(node, product, rows, row)


@importer("ConvInteger", since=10)
def _conv_integer(node: Node) -> Results:
    x, weights, x_point, weights_point = node.padded(4)
    images = _Factor(node, x, x_point and node.single(x_point), None)
    filters = _Factor(node, weights, weights_point, 0)
    _aligned(node, filters, len(x.shape) - 2)

    def product(codes: Tensor) -> Tensor:
        convolve = partial(convolved, node, codes, like=_SUMS)
        return _centered(node, convolve, filters, weights.shape)

    return _centered(node, product, images, (1, *x.shape[1:]))


def real_product(
    node: Node,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_point: Tensor | None,
    b_point: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    """Multiply two matrices of codes exactly, scale the sums, and add a bias."""
    sums = node.cast(_matrix_product(node, a, b, a_point, b_point), FLOAT32)
    scales = (node.cast(scale, FLOAT32) for scale in (a_scale, b_scale))
    y = node.binary("mul", sums, node.binary("mul", *scales))
    y = node.cast(y, a_scale.dtype)
    return node.binary("add", y, bias) if bias else y
