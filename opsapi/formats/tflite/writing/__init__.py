"""Writing networks as ``.tflite`` files."""

from opsapi.formats.tflite.writing import (
    algebra,
    conversion,
    detection,
    elementwise,
    indexing,
    linear,
    movement,
    normalization,
    recurrent,
    spatial,
)
from opsapi.formats.tflite.writing.networks import serialize

__all__ = [
    "algebra",
    "conversion",
    "detection",
    "elementwise",
    "indexing",
    "linear",
    "movement",
    "normalization",
    "recurrent",
    "serialize",
    "spatial",
]
