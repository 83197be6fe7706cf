"""Inputs for a model of which nothing is known: photos, and noise."""

import numpy as np
from helpers import ROOT
from PIL import Image

SHARED = ROOT.parent / "shared" / "models"
OPEN_LENGTH = 24


def photos():
    return [Image.open(path).convert("RGB") for path in sorted(SHARED.glob("*.png"))]


def shape_for(tensor):
    """Take the file's shape, but give open dimensions past the first some length."""
    shape = [] if tensor.shape is None else list(map(int, tensor.shape))
    signature = [] if tensor.shapeSignature is None else tensor.shapeSignature
    for axis, size in enumerate(signature):
        if axis and size < 0 and shape[axis] == 1:
            shape[axis] = OPEN_LENGTH
    return tuple(shape)


def sample(info, shape, rng, photo=None):
    """Draw noise, or fit a photo to an input. Other than an image, it is a signal."""
    if info.dtype == bool:
        return rng.random(shape) < 0.8
    if info.dtype.kind != "f" and info.dtype.itemsize > 1 and not info.quantized:
        return rng.integers(1, 9, shape).astype(info.dtype)  # Tokens or counts.
    levels = rng.random(shape) if photo is None else _fitted(photo, shape) / 255
    if info.dtype.kind == "f":
        return np.asarray(2 * levels - 1, info.dtype)
    low, high = np.iinfo(info.dtype).min, np.iinfo(info.dtype).max
    return np.asarray(np.rint(low + (high - low) * levels), info.dtype)


def _fitted(photo, shape):
    if len(shape) == 4 and shape[3] == 3:
        return np.resize(photo.resize(shape[2:0:-1], Image.BILINEAR), shape)
    side = int(np.ceil(np.sqrt(np.prod(shape))))
    size = shape[2:0:-1] if len(shape) >= 3 and min(shape[1:3]) > 1 else (side, side)
    return np.resize(photo.convert("L").resize(size, Image.BILINEAR), shape)
