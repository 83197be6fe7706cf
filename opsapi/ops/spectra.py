"""Fourier transforms. A last axis of two holds the real and the imaginary part."""

from __future__ import annotations

import math

import numpy as np

from opsapi.arrays import (
    Array,
    Resident,
    astype,
    checks,
    dot,
    dtype_of,
    filled,
    namespace,
    pad,
    widest_float,
    windows,
    working_type,
)
from opsapi.errors import ArgumentError
from opsapi.ops.common import operator, reals
from opsapi.ops.slicing import span

__all__ = ["dft", "stft"]

_SHORT = 32  # Up to this length, a transform is one matrix product.
_LARGEST_PRIME = 2048


@operator
def dft(
    x: Array,
    /,
    *,
    axis: int = -2,
    length: int | None = None,
    inverse: bool = False,
    onesided: bool = False,
) -> Array:
    """Compute ``y[k] = sum(x[t] * exp(-2j * pi * k * t / n) for t)`` along an axis.

    The last axis of ``x`` has length 1 for real values and 2 for complex ones. The
    signal is cut, or padded with zeros, to ``n = length``. The ``inverse`` has the
    opposite sign, and divides by ``n``. ``onesided`` is NumPy's ``rfft``, which keeps
    ``n // 2 + 1`` frequencies of a real signal, or with ``inverse`` its ``irfft``.
    It computes in float64. No prime factor of ``n`` may exceed 2,048.
    """
    xp, axis = namespace(x), checks.axis(axis, x.ndim)
    inverse, half = checks.flag("inverse", inverse), checks.flag("onesided", onesided)
    parts = (2 if inverse else 1,) if half else (1, 2)
    if axis == x.ndim - 1 or x.shape[-1] not in parts:
        raise ArgumentError(
            f"needs a last axis of length {' or '.join(map(str, parts))}, apart from "
            f"the signal's axis {axis}, but got shape {tuple(x.shape)}"
        )
    whole = 2 * (x.shape[axis] - 1) if half and inverse else x.shape[axis]
    n = checks.integer("length", whole if length is None else length, least=1)
    signal = xp.moveaxis(astype(reals(x)[0], widest_float(x)), axis, -2)
    if half and inverse:
        signal = _mirrored(_fitted(signal, n // 2 + 1), n)
    y = _transform(_fitted(signal, n), 1 if inverse else -1)
    if half:
        y = y[..., :1] if inverse else y[..., : n // 2 + 1, :]
    y = astype(y / n if inverse else y, working_type(dtype_of(x)))
    return xp.moveaxis(astype(y, dtype_of(x)), -2, axis)


@operator
def stft(x: Array, /, window: Array, *, step: int, onesided: bool = False) -> Array:
    """Take the `dft` of each frame of signals (B, T, 1 or 2), times ``window``.

    A frame is as long as the window, and one starts every ``step`` samples while it
    fits. The result is (B, frames, frequencies, 2).
    """
    signal, weights = reals(x, window)
    if x.ndim != 3 or window.ndim != 1 or not 0 < window.shape[0] <= x.shape[1]:
        raise ArgumentError(
            "needs signals of shape (batch, samples, 1 or 2), and a vector no longer "
            f"than they are, but got shapes {tuple(x.shape)} and {tuple(window.shape)}"
        )
    step = checks.integer("step", step, least=1)
    frames = windows(signal, axis=1, size=window.shape[0], step=step) * weights
    spectra = dft(namespace(frames).matrix_transpose(frames), onesided=onesided)
    return astype(spectra, dtype_of(x))


def _fitted(x: Array, n: int) -> Array:
    kept = min(n, x.shape[-2])
    widths = [(0, 0)] * (x.ndim - 2) + [(0, n - kept), (0, 0)]
    return pad(span(x, x.ndim - 2, range(kept)), widths=widths)


def _mirrored(x: Array, n: int) -> Array:
    """Complete the spectrum of a real signal with the conjugates of its first half."""
    rest = span(x, x.ndim - 2, range((n - 1) // 2, 0, -1))
    signs = Resident(np.array([1, -1], dtype_of(x))).beside(x)
    return namespace(x).concat([x, rest * signs], axis=-2)


def _transform(x: Array, sign: int) -> Array:
    """Transform (..., n, parts), by Cooley and Tukey's split into ``n = a * b``."""
    xp, (*lead, n, parts) = namespace(x), x.shape
    if 0 in lead:
        return filled((*lead, n, 2), 0, like=x)
    a = max(k for k in range(1, math.isqrt(n) + 1) if not n % k)
    if n <= _SHORT or a == 1:
        if n > _LARGEST_PRIME:
            raise ArgumentError(
                f"the length has the prime factor {n}, over the limit of "
                f"{_LARGEST_PRIME}; pad the signal"
            )
        turns = _rotations(n, n, n, sign, x)[..., :parts]
        matrix = xp.reshape(xp.permute_dims(turns, (0, 2, 1, 3)), (1, 2 * n, -1))
        rows = xp.reshape(x, (-1, 1, n * parts))
        return xp.reshape(
            dot(rows, matrix, axes=(2,), dtype=dtype_of(x)), (*lead, n, 2)
        )
    b = n // a
    y = _transform(xp.moveaxis(xp.reshape(x, (*lead, a, b, parts)), -3, -2), sign)
    turns = _rotations(b, a, n, sign, x)
    y = y[..., :1] * turns[..., 0] + y[..., 1:] * turns[..., 1]
    y = _transform(xp.moveaxis(y, -3, -2), sign)
    return xp.reshape(xp.moveaxis(y, -3, -2), (*lead, n, 2))


def _rotations(rows: int, columns: int, n: int, sign: int, like: Array) -> Array:
    """Return the 2 x 2 matrix of each ``exp(sign * 2j * pi * row * column / n)``."""
    steps = np.outer(np.arange(rows), np.arange(columns)) % n
    angles = sign * 2 * np.pi * steps / n
    cos, sin = np.cos(angles), np.sin(angles)
    cos, sin = (np.where(4 * steps % n, part, np.round(part)) for part in (cos, sin))
    matrices = np.stack([cos, -sin, sin, cos], axis=-1).reshape(rows, columns, 2, 2)
    return Resident(matrices.astype(dtype_of(like))).beside(like)
