"""Neural-network operators written once: eager or compiled, with exact integers."""

import importlib
from typing import TYPE_CHECKING, Any

from opsapi import arrays, backends, limits, ops, quant, workloads
from opsapi._jit import jit
from opsapi._load import load
from opsapi.backends import available_backends, use_backend
from opsapi.errors import (
    ArgumentError,
    ArgumentTypeError,
    BackendError,
    DescriptorError,
    FileError,
    ModelError,
    OpsapiError,
    OutOfMemoryError,
    TraceError,
)
from opsapi.network import Model, Network, load_recording
from opsapi.quant import Arithmetic, Constant, TensorInfo
from opsapi.workloads import Workload, supports
from opsapi.workloads.profiling import profile

if TYPE_CHECKING:
    from opsapi.analysis.comparison import compare
    from opsapi.analysis.diagnosis import diagnose
    from opsapi.analysis.evaluation import evaluate
    from opsapi.data import Preprocessing
    from opsapi.network.quantizer import quantize

# These are imported on first use, to keep ``import opsapi`` quick.
_HOMES = {
    "Preprocessing": "opsapi.data",
    "compare": "opsapi.analysis.comparison",
    "diagnose": "opsapi.analysis.diagnosis",
    "evaluate": "opsapi.analysis.evaluation",
    "quantize": "opsapi.network.quantizer",
}

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "Arithmetic",
    "BackendError",
    "Constant",
    "DescriptorError",
    "FileError",
    "Model",
    "ModelError",
    "Network",
    "OpsapiError",
    "OutOfMemoryError",
    "Preprocessing",
    "TensorInfo",
    "TraceError",
    "Workload",
    "arrays",
    "available_backends",
    "backends",
    "compare",
    "diagnose",
    "evaluate",
    "jit",
    "limits",
    "load",
    "load_recording",
    "ops",
    "profile",
    "quant",
    "quantize",
    "supports",
    "use_backend",
    "workloads",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name == "testing":  # It needs pytest, so it is imported on first use.
        return importlib.import_module("opsapi.testing")
    raise AttributeError(f"module 'opsapi' has no attribute {name!r}")
