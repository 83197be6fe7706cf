"""Fourier transforms. A last axis of two holds the real and the imaginary part."""

from __future__ import annotations

import math

import numpy as np

from opsapi.arrays import (
    FLOAT32,
    FLOAT64,
    TRACED,
    Array,
    Resident,
    astype,
    checks,
    dtype_of,
    filled,
    namespace,
    pad,
    windows,
)
from opsapi.arrays.primitives import Primitive
from opsapi.errors import ArgumentError
from opsapi.ops.common import operator, reals
from opsapi.ops.slicing import span

__all__ = ["dft", "stft"]

_SHORT = 32  # Up to this length, a transform is one matrix product.
_LARGEST_PRIME = 251  # And a prime length up to this.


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
    signal = xp.moveaxis(reals(x)[0], axis, -2)
    if half and inverse:
        signal = _mirrored(_fitted(signal, n // 2 + 1), n)
    if 0 in signal.shape:
        y = filled((*signal.shape[:-2], n, 2), 0, like=signal)
    elif half and not inverse:
        y = _real_fft(_fitted(signal, n))
    else:
        y = _fft(_fitted(signal, n), inverse=inverse)
    if half:
        y = y[..., :1] if inverse else y[..., : n // 2 + 1, :]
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


@Primitive
def _fft(x: Array, /, *, inverse: bool) -> Array:
    """Transform (..., n, parts) by the library's FFT."""
    xp = namespace(x)
    z = xp.astype(x, xp.complex64 if dtype_of(x) == FLOAT32 else xp.complex128)
    z = z[..., 0] + 1j * z[..., 1] if x.shape[-1] == 2 else z[..., 0]
    y = xp.fft.ifft(z) if inverse else xp.fft.fft(z)
    return xp.stack([xp.real(y), xp.imag(y)], axis=-1)


@Primitive
def _real_fft(x: Array, /) -> Array:
    """Transform (..., n, 1), giving at least the first ``n // 2 + 1`` frequencies."""
    return _fft(x, inverse=False)


@_real_fft.on("numpy")
def _half_the_work(x: Array, /) -> Array:
    return np.fft.rfft(x[..., 0])[..., None].view(x.dtype)


@_fft.on(TRACED)
def _fft_by_products(x: Array, /, *, inverse: bool) -> Array:
    y = _transform(astype(x, FLOAT64), 1 if inverse else -1)
    return astype(y / x.shape[-2] if inverse else y, dtype_of(x))


def _transform(x: Array, sign: int) -> Array:
    """Transform (..., n, parts), by Cooley and Tukey's split into ``n = a * b``."""
    xp, (*lead, n, parts) = namespace(x), x.shape
    a = max(k for k in range(1, math.isqrt(n) + 1) if not n % k)
    if a == 1 and n > _LARGEST_PRIME:
        return _by_convolution(x, sign)
    if a == 1 or n <= _SHORT:
        turns = _turns(sign * np.outer(range(n), range(n)), n)[..., :parts]
        matrix = turns.transpose(0, 2, 1, 3).reshape(2 * n, n * parts)
        y = xp.reshape(x, (*lead, n * parts)) @ matrix.T
        return xp.reshape(y, (*lead, n, 2))
    b = n // a
    y = _transform(xp.moveaxis(xp.reshape(x, (*lead, a, b, parts)), -3, -2), sign)
    y = _times(y, _turns(sign * np.outer(range(b), range(a)), n))
    y = _transform(xp.moveaxis(y, -3, -2), sign)
    return xp.reshape(xp.moveaxis(y, -3, -2), (*lead, n, 2))


def _by_convolution(x: Array, sign: int) -> Array:
    """Bluestein's identity, ``2kt = k**2 + t**2 - (k - t)**2``, serves any length."""
    n = x.shape[-2]
    size = 1 << (2 * n - 2).bit_length()
    chirp = _turns(sign * np.arange(n) ** 2, 2 * n)
    lags = np.minimum(np.arange(size), size - np.arange(size))
    kernel = np.fft.fft(np.exp(-1j * sign * np.pi * (lags**2 % (2 * n)) / n)) / size
    y = _transform(_fitted(_times(x, chirp), size), -1)
    y = _transform(_times(y, _matrices(kernel)), 1)
    return _times(y[..., :n, :], chirp)


def _times(x: Array, matrices: Array) -> Array:
    y = x[..., :1] * matrices[..., 0]
    return y + x[..., 1:] * matrices[..., 1] if x.shape[-1] == 2 else y


def _turns(steps: Array, n: int) -> Array:
    """Return `_matrices` of ``exp(2j * pi * steps / n)``, exact at right angles."""
    z = np.exp(2j * np.pi * (steps % n) / n)
    return _matrices(np.where(4 * steps % n, z, np.round(z)))


def _matrices(z: Array) -> Array:
    """Return the real 2 x 2 matrices that multiply by complex numbers."""
    return np.stack([z.real, -z.imag, z.imag, z.real], -1).reshape(*z.shape, 2, 2)
