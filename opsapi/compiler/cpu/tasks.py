"""Arranging stages into kernels, whose tasks the threads share."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain

from opsapi.compiler.cpu import bundling
from opsapi.compiler.cpu.packing import packed
from opsapi.compiler.cpu.products import choosing, layout, matrices
from opsapi.compiler.cpu.products.shapes import Shape
from opsapi.compiler.cpu.tiling import tiled
from opsapi.compiler.cpu.vectors import VectorUnit
from opsapi.compiler.index import Var, volume
from opsapi.compiler.schedule import products, reductions, scatters
from opsapi.compiler.schedule.axes import boxes, normalized
from opsapi.compiler.schedule.fusion import Group
from opsapi.compiler.schedule.ir import Kernel, Stage, Tile, nested, usual_operations
from opsapi.compiler.schedule.products import Product

_TASK_WORK = 8192
_MOST_LOCAL_BYTES = 256 << 10
_MOST_FUSED_WORK = 1 << 18
_WIDEST_VECTOR = 64
_FEW_ROWS = 8


def fuses(group: Group, unit: VectorUnit) -> bool:
    points = _least_points(group)
    return (
        group.local_bytes_per_point * points <= _MOST_LOCAL_BYTES
        and group.work_per_point <= _MOST_FUSED_WORK
        and not any(
            _is_product(stage, unit) for stage in (group.stages[0], group.stages[-1])
        )
    )


def _is_product(stage: Stage, unit: VectorUnit) -> bool:
    return stage.depth > 1 and bool(products.found(normalized(stage), unit.multipliers))


def _least_points(group: Group) -> int:
    """A task must fill vectors if the lanes run along a shared axis."""
    last = group.stages[-1].axes[-1:]
    return (
        min(last[0].extent, _WIDEST_VECTOR) if last and last[0] in group.shared else 1
    )


def kernels(group: Group, unit: VectorUnit, *, bundled: bool) -> list[Kernel]:
    """Arrange a group for one sample or, if ``bundled``, for a bundle of them."""
    first = group.stages[0]
    if len(group.stages) == 1 and not first.scatters:
        return _on_its_own(first, unit, bundled)
    kernel = _scattering(first, unit) if first.scatters else _fused(group, unit)
    return [bundling.as_tasks(kernel) if bundled else kernel]


def _scattering(stage: Stage, unit: VectorUnit) -> Kernel:
    update, vector, tile = scatters.in_order(stage, unit.bytes)
    return Kernel(Var("task", 1), (nested([update, vector], tile),))


def _fused(group: Group, unit: VectorUnit) -> Kernel:
    points = max(_TASK_WORK // group.work_per_point, _least_points(group))
    task, starts, box = boxes(group.shared, points)
    stages = (_prepared(normalized(s), unit) for s in group.localized(starts, box))
    body = tuple(nested(*tiled(stage, unit)) for stage in stages)
    return Kernel(task, body, sum(map(_cycles, group.stages)))


def _on_its_own(stage: Stage, unit: VectorUnit, bundled: bool) -> list[Kernel]:
    stage = normalized(stage)
    if product := products.found(stage, unit.multipliers):
        before, product = products.outlined(product)
        if choice := choosing.chosen(product, unit):
            packing, kernel = _product(*choice, unit, bundled)
            earlier = (_on_its_own(each, unit, bundled) for each in before + packing)
            return [*chain(*earlier), kernel]
    stages = reductions.factored(_prepared(stage, unit), _plan_partial_sums)
    kernels = [_alone(stage, unit) for stage in stages]
    return list(map(bundling.as_tasks, kernels)) if bundled else kernels


def _product(
    product: Product, shape: Shape, unit: VectorUnit, bundled: bool
) -> tuple[list[Stage], Kernel]:
    few_rows = bool(shape.spread) and product.constant and product.rows <= _FEW_ROWS
    if bundled and few_rows:
        product = bundling.as_rows(product)
        shapes = matrices.shapes(product, shape.column, unit)
        return layout.kernel(product, min(shapes, key=lambda s: s.cycles), unit)
    packing, kernel = layout.kernel(product, shape, unit)
    kernel = replace(kernel, few_rows=few_rows)
    return packing, bundling.as_tasks(kernel) if bundled else kernel


def _prepared(stage: Stage, unit: VectorUnit) -> Stage:
    repacked = packed(stage, unit.bytes * unit.registers // 8)
    return stage if repacked.value is stage.value else normalized(repacked)


def _alone(stage: Stage, unit: VectorUnit) -> Kernel:
    loops, tile = tiled(stage, unit)
    low, high = stage.target.offset.bounds
    written = (high - low) * stage.target.buffer.dtype.itemsize
    steps = volume(loops)
    task, starts, box = boxes(
        loops, max(_TASK_WORK * steps // max(stage.work, written), 1)
    )
    values = {loop: starts[loop] + box[loop].index for loop in loops}
    tile = Tile(tuple(store.substitute(values, ()) for store in tile.stores))
    return Kernel(task, (nested([box[loop] for loop in loops], tile),), _cycles(stage))


def _plan_partial_sums(shape: reductions.Shape) -> tuple[int, int]:
    """Sum enough neighbouring rows separately to fill vectors, in blocks that cache."""
    if shape.row_bytes == shape.itemsize:
        return 1, (64 << 10) // shape.itemsize
    rows = 1
    while (
        shape.row_bytes < 256
        and shape.extent >= 32 * rows
        and (rows * shape.row_bytes % _WIDEST_VECTOR or rows * shape.row_bytes < 128)
    ):
        rows *= 2
    return rows, max(64, (64 << 10) // (rows * shape.row_bytes))


def _cycles(stage: Stage) -> int:
    moved = sum(
        min(a.buffer.size, stage.work) * a.buffer.dtype.itemsize
        for a in [*stage.loads, stage.target]
    )
    return moved // 32 + stage.work * len(usual_operations(stage.value)) // 32
