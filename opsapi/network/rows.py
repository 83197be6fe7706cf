"""Trying whether rows of an open first dimension affect each other, as time steps do.

That decides whether a model with a leading 1, which takes them for samples, may stand
in for this one. `opsapi.network.samples` has the proof, which covers fewer models.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opsapi.arrays import Array, Shape
from opsapi.errors import DescriptorError, ModelError
from opsapi.network.model import Model
from opsapi.network.source import Port


def opens_first(port: Port) -> bool:
    return bool(port.dims and port.dims[0] is None)


def runs_as_samples(model: Model, *inputs: Array | Shape) -> bool:
    """Tell whether the model runs the rows of these inputs one by one."""
    built = model.network_for(*inputs).inputs
    shapes = [getattr(x, "shape", x) for x in inputs]
    return [x.shape for x in built] != shapes


def mixes_samples(model: Model, stacks: Sequence[Array]) -> bool:
    """Tell whether stacked samples would not give their single results."""
    opened = any(map(opens_first, model.input_ports))
    return (
        opened and not runs_as_samples(model, *stacks) and rows_interact(model, stacks)
    )


def rows_interact(model: Model, arrays: Sequence[Array]) -> bool:
    """Run the first and the last row alone, together, and each beside itself."""
    eager, opened = model.using(backend="numpy"), map(opens_first, model.input_ports)
    inputs = list(zip(arrays, opened, strict=True))

    def run(*rows: int) -> Sequence[Array]:
        return eager.execute(*(x[list(rows)] if o else x for x, o in inputs))

    try:
        both = run(0, -1)
        return not (
            all(map(_is_joined, both, run(0), run(-1)))
            and all(map(_ignores_neighbours, both, run(0, 0), run(-1, -1)))
        )
    except (ModelError, DescriptorError):  # It cannot be built for so few rows.
        return True


def _is_joined(whole: Array, *parts: Array) -> bool:
    joined = np.concatenate(np.atleast_1d(*parts), dtype=float)
    slack = 1e-3 * np.max(np.abs(joined), initial=0, where=np.isfinite(joined))
    same = whole.shape == joined.shape
    return same and np.allclose(whole, joined, atol=slack, equal_nan=True)


def _ignores_neighbours(both: Array, firsts: Array, lasts: Array) -> bool:
    """At one shape, sums keep their order, so even a faint effect shows."""
    joined = np.concatenate([firsts[: len(firsts) // 2], lasts[len(lasts) // 2 :]])
    return np.array_equal(both, joined, equal_nan=True)
