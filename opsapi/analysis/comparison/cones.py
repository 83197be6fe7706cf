"""The layers between a tensor and the nearest matched ones, and what to feed them.

Both sides get the same values: the reference's, rounded to what the model's tensors
hold. So neither an earlier layer's error nor the rounding of its output counts again.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from opsapi.analysis.comparison.likeness import arranged, restored
from opsapi.analysis.comparison.runs import Run, encoded, real
from opsapi.arrays import Array
from opsapi.network import Layer, Tensor
from opsapi.network.evaluation import needed
from opsapi.workloads.weighted import Weighted

_TOLERANCE = 0.05


class Match(NamedTuple):
    tensor: Tensor
    """The reference's."""
    axes: tuple[int, ...]
    by: str


class Cone:
    """The model's ``layers`` that compute a tensor from its matched ``sources``."""

    def __init__(self, tensor: Tensor, matches: Mapping[Tensor, Match]) -> None:
        self.layers, leaves = needed(
            [tensor], lambda x: x.decided or (x in matches and x is not tensor)
        )
        self.sources = {x: matches[x] for x in leaves if x in matches and self.layers}

    def changes(
        self, reference: Run, model: Run
    ) -> tuple[dict[Tensor, Array], dict[Tensor, Array]]:
        """Give the arrays to put in place of those that each side recorded."""
        theirs, ours = {}, {}
        for y, (x, axes, _) in self.sources.items():
            info, other = model.info(y), reference.info(x)
            ours[y] = encoded(info, arranged(reference.real(x), axes, info.shape))
            theirs[x] = encoded(other, restored(real(info, ours[y]), axes, other.shape))
        return reference.changes(theirs), model.changes(ours)

    def stale_input(
        self, result: Tensor, reference: Run, model: Run
    ) -> tuple[Tensor, float] | None:
        """Find an input whose scale is not the one that the bias was made for.

        Runtimes add a bias in units of the input's scale times the weights'. If the
        bias has another scale, and the weights are those that compute the reference's
        ``result``, it is the input's scale that is off. This gives it, and the factor.
        """
        sources = {match.tensor for match in self.sources.values()}
        others, _ = needed([result], lambda x: x.decided or x in sources)
        ours, theirs = _products(self.layers), _products(others)
        if len(ours) != 1 or len(theirs) != 1 or len(ours[0].operands) != 3:
            return None
        x, weights, bias = ours[0].operands
        # The layer may hold a copy of the file's bias, without the scale it ignores.
        bias = model.network.labels.get(bias.info.name or "", bias)
        if not all(t.info.quantized for t in (x, weights, bias)):
            return None
        factors = np.multiply(x.info.scale, weights.info.scale) / bias.info.scale  # type: ignore[arg-type]
        factor = float(np.median(factors))
        size = np.linalg.norm(model.real(weights))
        true_size = np.linalg.norm(reference.real(theirs[0].operands[1]))
        stale = abs(factor - 1) > _TOLERANCE and x in self.sources
        return (x, factor) if stale and abs(size / true_size - 1) < _TOLERANCE else None


def _products(layers: list[Layer]) -> list[Layer]:
    return [layer for layer in layers if isinstance(layer.descriptor, Weighted)]
