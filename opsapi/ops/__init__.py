"""The operators, as eager functions: any array library in, the same one out."""

from opsapi.ops.activation import prelu
from opsapi.ops.normalization import batch_norm
from opsapi.ops.quantization import dequantize, quantize
from opsapi.ops.rearrangement import space_to_batch_nd
from opsapi.ops.reduction import reduce

__all__ = [
    "batch_norm",
    "dequantize",
    "prelu",
    "quantize",
    "reduce",
    "space_to_batch_nd",
]
