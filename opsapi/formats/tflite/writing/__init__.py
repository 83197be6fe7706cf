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
from opsapi.formats.tflite.writing.saving import save_model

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
    "save_model",
    "serialize",
    "spatial",
]
