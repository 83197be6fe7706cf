"""Descriptors, and the workloads that execute them."""

from opsapi.workloads.activation import Prelu
from opsapi.workloads.descriptor import Descriptor
from opsapi.workloads.execution import WorkingMemory
from opsapi.workloads.normalization import BatchNormalization
from opsapi.workloads.quantization import Dequantize, Quantize
from opsapi.workloads.rearrangement import SpaceToBatchNd
from opsapi.workloads.reduction import Reduce
from opsapi.workloads.workload import Support, Workload, supports

__all__ = [
    "BatchNormalization",
    "Dequantize",
    "Descriptor",
    "Prelu",
    "Quantize",
    "Reduce",
    "SpaceToBatchNd",
    "Support",
    "WorkingMemory",
    "Workload",
    "supports",
]
