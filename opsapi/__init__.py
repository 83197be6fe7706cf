"""Neural-network operators written once: eager or compiled, with exact integers."""

import importlib
from types import ModuleType

from opsapi import arrays, backends, ops, quant, workloads
from opsapi._jit import jit
from opsapi._load import load
from opsapi.backends import available_backends, use_backend
from opsapi.errors import (
    ArgumentError,
    ArgumentTypeError,
    BackendError,
    DescriptorError,
    ModelError,
    OpsapiError,
    TraceError,
)
from opsapi.network import Model, Network
from opsapi.quant import Arithmetic, Constant, TensorInfo
from opsapi.workloads import Workload, supports
from opsapi.workloads.profiling import profile

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "Arithmetic",
    "BackendError",
    "Constant",
    "DescriptorError",
    "Model",
    "ModelError",
    "Network",
    "OpsapiError",
    "TensorInfo",
    "TraceError",
    "Workload",
    "arrays",
    "available_backends",
    "backends",
    "jit",
    "load",
    "ops",
    "profile",
    "quant",
    "supports",
    "use_backend",
    "workloads",
]


def __getattr__(name: str) -> ModuleType:
    if name == "testing":  # It needs pytest, so it is imported on first use.
        return importlib.import_module("opsapi.testing")
    raise AttributeError(f"module 'opsapi' has no attribute {name!r}")
