"""The ``.tflite`` format."""

from opsapi.formats.tflite import operators
from opsapi.formats.tflite.reading import read

__all__ = ["operators", "read"]
