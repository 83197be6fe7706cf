"""Quantization: stored codes, the real values they stand for, and the way between."""

from opsapi.quant.adapters import *
from opsapi.quant.arithmetic import *
from opsapi.quant.profiles import *
from opsapi.quant.rescaling import *
from opsapi.quant.rules import *
from opsapi.quant.tensors import *
