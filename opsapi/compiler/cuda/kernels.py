"""Choosing which stages share a kernel, and what kind of kernel each one gets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from typing import NamedTuple

from opsapi.compiler.cuda import tiling
from opsapi.compiler.cuda.products import matrices, windows
from opsapi.compiler.index import Var
from opsapi.compiler.schedule import products
from opsapi.compiler.schedule.axes import normalized
from opsapi.compiler.schedule.fusion import Group
from opsapi.compiler.schedule.ir import Kernel, Stage
from opsapi.compiler.schedule.products import Product
from opsapi.compiler.simplify.abilities import Multiplier

_MOST_EPILOGUE = 48
_MOST_JOINED = 8


class Arranger(NamedTuple):
    """Makes kernels, each launch of which takes about so many ``samples``."""

    multipliers: tuple[Multiplier, ...]
    tensor_cores: bool
    samples: int

    def fuses(self, group: Group) -> bool:
        if any(map(self._product, group.stages)):
            return self._with_epilogue(group) is not None
        return tiling.fuses(group)

    def kernels(self, group: Group) -> list[Kernel]:
        alone = len(group.stages) == 1
        product = (
            self._product(group.stages[0]) if alone else self._with_epilogue(group)
        )
        if product is None:
            return tiling.kernels(group, self.samples)
        before, product = products.outlined(product)
        packing: list[Stage] = []
        if windows.fits(product):
            kernel = windows.kernel(product, self.samples)
        else:
            packing, kernel = matrices.kernel(
                product, self.samples, tensor_cores=self.tensor_cores
            )
        earlier = (self.kernels(Group(s.axes, (s,))) for s in before + packing)
        return [*(k for each in earlier for k in each), kernel]

    def _product(self, stage: Stage) -> Product | None:
        """Return the stage as a product, if one of the tiles can take it."""
        if stage.depth == 1:
            return None
        product = products.found(normalized(stage), self.multipliers)
        return (
            product
            if product and (windows.fits(product) or matrices.fits(product))
            else None
        )

    def _with_epilogue(self, group: Group) -> Product | None:
        """See a product and its one pointwise reader, a residual sum say, as one."""
        first, last = group.stages[0], group.stages[-1]
        pointwise = last.depth == 1 and first.size == last.size == group.points
        if len(group.stages) != 2 or not pointwise or not self._product(first):
            return None
        made = first.target.buffer
        value = last.value.rewritten(
            lambda e: first.value if e.op == "load" and e.detail.buffer is made else e
        )
        product = self._product(replace(last, value=value))
        plain = product and not products.outlined(product)[0]
        return (
            product
            if product and plain and product.epilogue <= _MOST_EPILOGUE
            else None
        )


def joined(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Launch together neighbours that fill parts of one buffer, such as its halo."""
    runs = [list(run) for _, run in groupby(kernels, _what_it_fills)]
    return [
        _side_by_side(run[k : k + _MOST_JOINED])
        for run in runs
        for k in range(0, len(run), _MOST_JOINED)
    ]


def _what_it_fills(kernel: Kernel) -> object:
    """Return a key that is equal only for kernels that can run at the same time."""
    stores = kernel.stores()
    if any(store.scatters for store in stores):  # No other stage writes over another's.
        return kernel
    written = {store.target.buffer for store in stores}
    read = {access.buffer for store in stores for access in store.loads}
    return kernel if written & read else (kernel.step, written)


def _side_by_side(kernels: Sequence[Kernel]) -> Kernel:
    if len(kernels) == 1:
        return kernels[0]
    *starts, end = accumulate((kernel.task.extent for kernel in kernels), initial=0)
    shares = (
        tiling.Share(k.task, k.body, at) for k, at in zip(kernels, starts, strict=True)
    )
    return Kernel(Var("thread", end), tuple(shares), step=kernels[0].step)
