"""NVIDIA GPUs: PTX, which CuPy loads and launches."""

from opsapi.compiler.cuda.runtime import load, target
from opsapi.compiler.cuda.targets import CudaTarget

__all__ = ["CudaTarget", "load", "target"]
