"""Reading .onnx files."""

from opsapi.formats.onnx.reading import *
