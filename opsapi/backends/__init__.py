"""Backends turn a function of arrays into something runnable."""

from opsapi.backends.base import Backend, Constants, Function, Runner
from opsapi.backends.compiled import CpuBackend, CudaBackend
from opsapi.backends.eager import EagerBackend, EagerRunner
from opsapi.backends.registry import (
    Choice,
    available_backends,
    backend_names,
    chosen_backends,
    default_backend,
    get_backend,
    use_backend,
)

__all__ = [
    "Backend",
    "Choice",
    "Constants",
    "CpuBackend",
    "CudaBackend",
    "EagerBackend",
    "EagerRunner",
    "Function",
    "Runner",
    "available_backends",
    "backend_names",
    "chosen_backends",
    "default_backend",
    "get_backend",
    "use_backend",
]
