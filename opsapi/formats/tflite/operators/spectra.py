"""Fourier transforms, and the audio features that are built on them."""

from __future__ import annotations

import numpy as np

from opsapi import workloads
from opsapi.arrays import FLOAT32, Array, checks
from opsapi.errors import ArgumentError
from opsapi.formats.tflite.node import Node, Results, builtin, custom
from opsapi.formats.tflite.operators import steps
from opsapi.limits import check_table
from opsapi.network import Tensor

_MEL_FLOOR = 1e-12


@builtin("RFFT2D")
def _rfft2d(op: Node) -> Results:
    x, lengths = op.inputs(2)
    height, width = op.integers(op.reshaped(lengths, (2,)))
    check_table(16, max(height, width))  # The tables of its factors.
    layer = workloads.Dft(axis=-2, length=width, onesided=True)
    rows = op.step(layer, steps.column(op, x))
    if rows.shape[-3:-2] == (height,) == (1,):
        return rows
    return op.step(workloads.Dft(axis=-3, length=height), rows)


@custom("AudioSpectrogram")
def _audio_spectrogram(op: Node) -> Results:
    """From (samples, channels) to (channels, frames, bins), with a Hann window."""
    (x,), options = op.inputs(1), op.custom_options
    size = checks.integer("window_size", options.get("window_size"), least=2)
    step = checks.integer("stride", options.get("stride"), least=1)
    samples, channels = op.shape(x, rank=2)
    length = 2 ** (size - 1).bit_length()
    if samples < size:
        return op.net.zeros(op.declared(shape=(channels, 0, length // 2 + 1)))
    window = np.pad(np.hanning(size + 1)[:-1], (0, length - size)).astype(FLOAT32)
    signals = steps.padded(op, steps.transposed(op, x, 1, 0), 1, (0, length - size), 0)
    layer = workloads.Stft(step=step, onesided=True)
    spectra = op.step(layer, steps.column(op, signals), window)
    power = steps.reduced(op, steps.binary(op, spectra, "mul", spectra), "sum", -1)
    return power if options.get("magnitude_squared") else steps.unary(op, "sqrt", power)


@custom("Mfcc")
def _mfcc(op: Node) -> Results:
    """Take the cosine transform of the logarithms of a power spectrum's mel bands."""
    (power, rate), options = op.inputs(2), op.custom_options
    low, high, bands, count = (
        int(checks.finite(name, options.get(name, 0), least=0))
        for name in (
            *("lower_frequency_limit", "upper_frequency_limit"),
            *("filterbank_channel_count", "dct_coefficient_count"),
        )
    )
    bins, nyquist = op.shape(power, rank=3)[2], op.integer(rate) / 2
    if not (low < high <= nyquist and 1 <= count <= bands and bins > 1):
        raise ArgumentError(
            f"cannot take {count} coefficients of {bands} bands from {low} to {high} "
            f"Hz, out of {bins} bins up to {nyquist:g} Hz"
        )
    check_table(bands, max(bins, count))
    filters = _mel_filters(bins, nyquist / (bins - 1), low, high, bands)
    mels = _times(op, steps.unary(op, "sqrt", power), filters)
    logs = steps.unary(op, "log", steps.binary(op, mels, "maximum", _MEL_FLOOR))
    angles = np.outer(np.arange(count), np.arange(bands) + 0.5) * np.pi / bands
    return _times(op, logs, np.sqrt(2 / bands) * np.cos(angles))


def _times(op: Node, x: Tensor, matrix: Array) -> Tensor:
    layer = workloads.FullyConnected(keep_num_dims=True)
    return op.step(layer, x, matrix.astype(FLOAT32))


def _mel_filters(bins: int, spacing: float, low: int, high: int, bands: int) -> Array:
    """Return a triangle for each band, evenly spaced in mels."""
    numbers = np.arange(bins)
    mels = np.log1p(numbers * spacing / 700)
    first, last = np.log1p([low / 700, high / 700])
    edges, width = np.linspace(first, last, bands + 2, retstep=True)
    used = (numbers >= int(1.5 + low / spacing)) & (numbers <= int(high / spacing))
    return used * np.maximum(1 - np.abs(mels - edges[1:-1, None]) / width, 0)
