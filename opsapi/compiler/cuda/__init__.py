"""NVIDIA GPUs: PTX, which CuPy loads and launches."""

from opsapi.compiler.cuda.runtime import LoadedProgram, architecture
from opsapi.compiler.cuda.stacking import StackedProgram
from opsapi.compiler.cuda.targets import CudaTarget

__all__ = ["CudaTarget", "LoadedProgram", "StackedProgram", "architecture"]
