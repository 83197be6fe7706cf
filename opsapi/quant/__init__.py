"""Quantization: stored codes, the real values they stand for, and the way between."""

from opsapi.quant.adapters import Function, accumulating, moving, via_float
from opsapi.quant.arithmetic import Arithmetic, Rule
from opsapi.quant.tensors import Constant, Infos, TensorInfo

__all__ = [
    "Arithmetic",
    "Constant",
    "Function",
    "Infos",
    "Rule",
    "TensorInfo",
    "accumulating",
    "moving",
    "via_float",
]
