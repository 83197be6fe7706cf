"""The operators from their definitions, in NumPy and loops, without opsapi."""

import itertools
import math
from fractions import Fraction

import numpy as np

F32 = np.float32


def along(values, axis, rank):
    shape = [-1 if k == axis else 1 for k in range(rank)]
    return np.reshape(values, shape) if np.ndim(values) else np.asarray(values)


def decode(t):
    if t.scale is None:
        return t.array.astype(F32)
    steps = t.array.astype(np.int64) - along(t.zero_point, t.axis, t.array.ndim)
    return steps.astype(F32) * along(t.scale, t.axis, t.array.ndim).astype(F32)


@np.errstate(all="ignore")
def encode(real, dtype, scale=None, zero_point=0, axis=None):
    if scale is None:
        return np.asarray(real).astype(F32).astype(dtype)
    steps = (real / along(scale, axis, real.ndim).astype(F32)).astype(np.float64)
    steps = np.clip(np.nan_to_num(steps, nan=0), -1e12, 1e12)
    whole = np.trunc(steps)
    whole += np.sign(steps) * (np.abs(steps - whole) >= 0.5)
    codes = whole + along(zero_point, axis, real.ndim)
    return np.asarray(np.clip(codes, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def batch_norm(x, mean, variance, beta, gamma, eps, layout):
    result = np.empty_like(x)
    for c in range(len(mean)):
        where = (..., c) if layout == "NHWC" else (slice(None), c)
        k = gamma[c] / np.sqrt(variance[c] + F32(eps))
        result[where] = k * x[where] + (beta[c] - k * mean[c])
    return result


def prelu(x, alpha):
    x, alpha = np.broadcast_arrays(x, alpha)
    result = x.copy()
    result[x < 0] = x[x < 0] * alpha[x < 0]
    return result


def reduce(x, operation, axes, keep_dims):
    """Return float64 results, of which sums and means are correctly rounded."""
    axes = range(x.ndim) if axes is None else [axis % x.ndim for axis in axes]
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    function = {
        "sum": math.fsum,
        "mean": lambda values: math.fsum(values) / len(values),
        "max": max,
        "min": min,
        "prod": lambda values: float(math.prod(map(Fraction, values))),
    }[operation]
    moved = x.astype(np.float64).transpose([*kept, *axes])
    result = np.empty([x.shape[axis] for axis in kept])
    for index in np.ndindex(result.shape):
        result[index] = function(np.ravel(moved[index]).tolist())
    return np.expand_dims(result, tuple(axes)) if keep_dims else result


def space_to_batch(x, block_shape, padding, layout, fill=0):
    if layout == "NCHW":
        last = space_to_batch(np.moveaxis(x, 1, -1), block_shape, padding, "NHWC", fill)
        return np.moveaxis(last, -1, 1)
    batch, *sizes, channels = x.shape
    axes = list(zip(sizes, block_shape, padding, strict=True))
    grid = [(n + before + after) // block for n, block, (before, after) in axes]
    result = np.full((batch * math.prod(block_shape), *grid, channels), fill, x.dtype)
    for number, offsets in enumerate(itertools.product(*map(range, block_shape))):
        for cell in np.ndindex(*grid):
            source = [
                position * block + offset - before
                for position, offset, (_, block, (before, _)) in zip(
                    cell, offsets, axes, strict=True
                )
            ]
            if all(0 <= k < n for k, n in zip(source, sizes, strict=True)):
                images = slice(number * batch, (number + 1) * batch)
                result[(images, *cell)] = x[(slice(None), *source)]
    return result


def convolution(x, weights, zero_point, stride, padding, *, depthwise):
    """Accumulators of an NHWC image, with OHWI weights, or HWC ones if depthwise."""
    taps = weights.shape[:2] if depthwise else weights.shape[1:3]
    batch, height, width, channels = x.shape
    rows, columns = (
        (n + 2 * padding - k) // stride + 1
        for n, k in zip((height, width), taps, strict=True)
    )
    result = np.zeros(
        (batch, rows, columns, channels if depthwise else len(weights)), np.int64
    )
    for row, column, i, j in np.ndindex(rows, columns, *taps):
        h, w = row * stride + i - padding, column * stride + j - padding
        if 0 <= h < height and 0 <= w < width:
            pixel = x[:, h, w].astype(np.int64) - zero_point
            result[:, row, column] += (
                pixel * weights[i, j] if depthwise else pixel @ weights[:, i, j].T
            )
    return result
