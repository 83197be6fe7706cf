"""Reading an array between its cells, which lie at the whole numbers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias, get_args

import numpy as np

from opsapi.arrays import (
    INT32,
    Array,
    Resident,
    Shape,
    astype,
    checks,
    clamp,
    dot,
    dtype_of,
    namespace,
)
from opsapi.errors import ArgumentError
from opsapi.ops.common import operator, reals
from opsapi.ops.indexing import gather
from opsapi.ops.quantization import cast

__all__ = ["resample"]

Kernel: TypeAlias = Literal["linear", "cubic"]
Method: TypeAlias = Literal["nearest", "linear", "cubic"]
Edge: TypeAlias = Literal["zeros", "border", "reflect", "symmetric"]
Tap: TypeAlias = tuple[Array, Array]

_RADII = {"linear": 1, "cubic": 2}
_USUAL_A = -0.75
_FAR = 2.0**30


@operator
def resample(
    x: Array,
    /,
    *,
    axis: int,
    at: Sequence[float],
    kernel: Kernel,
    cubic_a: float = _USUAL_A,
    stretch: float = 1.0,
    exclude_outside: bool = False,
) -> Array:
    """Interpolate along one axis, ``at`` positions that count cells from 0.

    The ``"cubic"`` kernel is Keys', with the parameter ``cubic_a``: -0.75 as in torch
    and OpenCV, or -0.5 as in TensorFlow and Pillow. To smooth before shrinking,
    ``stretch`` the kernel by the step between positions. Cells past the ends repeat
    the edge, or with ``exclude_outside`` have no weight. Weights add up to 1.
    """
    checks.choice("kernel", kernel, get_args(Kernel))
    xp, (real,), axis = namespace(x), reals(x), checks.axis(axis, x.ndim)
    length = x.shape[axis]
    centres = np.array(checks.sequence("at", at, "numbers"), float)
    if not (length and centres.ndim == 1 and np.all(np.abs(centres) < _FAR)):
        raise ArgumentError(
            f"needs values along axis {axis} of shape {tuple(x.shape)}, and finite "
            "positions"
        )
    if checks.finite("stretch", stretch, least=1) > 2 * length:
        raise ArgumentError(f"stretch may be at most {2 * length} but got {stretch}")
    reach = math.ceil(_RADII[kernel] * stretch)
    cells = np.floor(centres)[:, None] + np.arange(1 - reach, 1 + reach)
    distances = np.abs(cells - centres[:, None]) / stretch
    weights = _weight(distances, kernel, checks.finite("cubic_a", cubic_a))
    if checks.flag("exclude_outside", exclude_outside):
        weights *= (cells >= 0) & (cells < length)
    sums = np.sum(weights, axis=1, keepdims=True)
    weights = (weights / np.where(sums == 0, 1, sums)).astype(dtype_of(real))
    picks = Resident(np.clip(cells, 0, length - 1).astype(INT32)).beside(x)
    shape = (*(1,) * axis, *cells.shape, *(1,) * (x.ndim - 1 - axis))
    taps, shares = gather(real, picks, axis=axis), Resident(weights).beside(x)
    y = dot(taps, xp.reshape(shares, shape), axes=(axis + 1,), dtype=dtype_of(real))
    return astype(y, dtype_of(x))


def neighbours(
    at: Sequence[Array], lengths: Shape, method: Method, edge: Edge
) -> Iterator[Tap]:
    """Yield the row-major position and the weight of each cell around some points.

    ``at`` has their coordinates along each axis, which broadcast together. A cell
    that counts as zero has a position past the end, where `gather` reads zero.
    """
    if not 0 < math.prod(lengths) < _FAR:
        raise ArgumentError(f"needs from 1 to 2**30 cells but got lengths {lengths}")
    xp, lines = namespace(*at), [list(_taps(p, method)) for p in at]
    for taps in itertools.product(*lines):
        flat, inside = 0, True
        for (cell, _), n in zip(taps, lengths, strict=True):
            inside = (cell >= 0) & (cell < n) & inside
            flat = flat * n + _folded(cell, n, edge)
        if edge == "zeros":
            flat = xp.where(inside, flat, math.prod(lengths))
        yield flat, math.prod(weight for _, weight in taps)


def _taps(at: Array, method: Method) -> Iterator[Tap]:
    xp, at = namespace(at), clamp(at, -_FAR, _FAR)
    if method == "nearest":
        yield cast(xp.round(at), dtype=INT32), at * 0 + 1  # NaN stays NaN.
        return
    cell, share = cast(xp.floor(at), dtype=INT32), at - xp.floor(at)
    for k in range(1 - _RADII[method], 1 + _RADII[method]):
        yield cell + k, _weight(xp.abs(share - k), method, _USUAL_A)


def _weight(d: Array, kernel: Kernel, a: float) -> Array:
    """Weigh a cell at the distance ``d``."""
    xp = namespace(d)
    if kernel == "linear":
        return clamp(1 - d, 0.0, 1.0)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (d - 1) * (d - 2) * (d - 2)
    return xp.where(d >= 2, 0.0, xp.where(d <= 1, near, far))


def _folded(cell: Array, length: int, edge: Edge) -> Array:
    """Bring a position inside an axis. The mirrors are as in `pad`."""
    if edge in ("zeros", "border") or length == 1:
        return clamp(cell, 0, length - 1)
    repeats = edge == "symmetric"
    period = 2 * length if repeats else 2 * length - 2
    phase = cell % period
    return namespace(cell).where(phase < length, phase, period - repeats - phase)
