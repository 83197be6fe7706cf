"""The processor that Python runs on: explicit vectors, and a pool of threads."""

from opsapi.compiler.cpu.runtime import LoadedProgram
from opsapi.compiler.cpu.targets import CpuTarget, target

__all__ = ["CpuTarget", "LoadedProgram", "target"]
