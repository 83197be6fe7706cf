"""Choosing the kind of a product's tile, and the shape that is estimated fastest."""

from __future__ import annotations

from collections.abc import Iterable

from opsapi.compiler.cpu.products import lanes, matrices
from opsapi.compiler.cpu.products.shapes import Shape
from opsapi.compiler.cpu.vectors import VectorUnit
from opsapi.compiler.index import NO_AXIS, volume
from opsapi.compiler.schedule.products import FLOATS, Product


def chosen(product: Product, unit: VectorUnit) -> tuple[Product, Shape] | None:
    """Return the product, perhaps with its operands swapped, and its best tile."""
    axes = product.stage.axes
    if axes and product.multiplier == FLOATS:
        left, right = product.left.offset, product.right.offset
        weights_in_rows = axes[-1] not in right.variables and right.variables & {*axes}
        if weights_in_rows and left.stride(axes[-1]) == 1:
            product = product.swapped()
    best = min(candidates(product, unit), key=lambda shape: shape.cycles, default=None)
    return best and (product, best)


def candidates(product: Product, unit: VectorUnit) -> Iterable[Shape]:
    last = (NO_AXIS, *product.stage.axes)[-1]
    floats, run = product.multiplier == FLOATS, volume(product.run)
    if last not in product.right.offset.variables:
        # One column: the lanes had better share a long run of terms.
        long = run % 4 == 0 if floats else run > 16
        if (long and product.left.offset.stride(last) != 1) or last == NO_AXIS:
            return (
                matrices.shapes(product, NO_AXIS, unit) if product.run or floats else ()
            )
    elif last not in product.left.offset.variables:
        fills = 2 * last.extent >= unit.lanes or run >= 4 or not product.constant
        if fills and (floats or run > 1):
            return matrices.shapes(product, last, unit)
    short = product.loops[-1].extent <= 2 * lanes.MOST_TAPS
    return lanes.shapes(product, unit) if product.constant and short else ()
