"""What the format's names and numbers mean, for reading and for writing.

The `tflite` package has the schema as of TensorFlow 2.18. Later additions are here.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import tflite

from opsapi.arrays import FLOAT32, FLOAT64, DType
from opsapi.ops.recurrent import GATES

IDENTIFIER = b"TFL3"
VERSION = 3


def numbered(enum: type) -> dict[str, int]:
    """Return the members of one of the schema's enums or unions."""
    return {name: code for name, code in vars(enum).items() if name[0] != "_"}


CODES = numbered(tflite.BuiltinOperator) | {"STABLEHLO_CASE": 209}
TYPE_CODES = numbered(tflite.TensorType) | {
    "INT2": 19,
    "UINT4": 20,
    "FLOAT8_E4M3FN": 21,
    "FLOAT8_E5M2": 22,
}

PLAIN = (
    *("BOOL", "FLOAT16", "BFLOAT16", "FLOAT32", "FLOAT64"),
    *("INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"),
)
"""The types that are NumPy's of the same name."""
PACKED: dict[str, tuple[DType, int]] = {
    "INT4": (np.dtype(np.int8), 4),
    "INT2": (np.dtype(np.int8), 2),
    "UINT4": (np.dtype(np.uint8), 4),
}
"""Types of several values a byte, the first lowest: what they widen to, and bits."""
COMPLEX = {"COMPLEX64": FLOAT32, "COMPLEX128": FLOAT64}
"""The type of a complex tensor's parts, which are held along a last axis of 2."""

# In each of these, a word's position is its code.
ACTIVATIONS = ("none", "relu", "relu_n1_to_1", "relu6", "tanh", "sign_bit")
PADDINGS = ("same", "valid")
MIRROR_MODES = ("reflect", "symmetric")

WITH_WIDE_CODES = ("QUANTIZE", "DEQUANTIZE", "FULLY_CONNECTED", "LSTM")
"""The builtins that heed a scale on integers of over 16 bits. Others ignore it."""

LSTM_INPUTS = (
    "x",
    *(f"input_to_{gate}" for gate in GATES),
    *(f"recurrent_to_{gate}" for gate in GATES),
    *(f"cell_to_{gate}" for gate in GATES if gate != "cell"),
    *(f"{gate}_bias" for gate in GATES),
    *("projection", "projection_bias", "hidden", "cell"),
    *(f"{gate}_norm" for gate in GATES),
)
BASIC_LSTM_GATES = ("input", "cell", "forget", "output")
"""The order of the rows of the basic cell's one matrix."""

# Operators that are one value of a descriptor's ``operation`` or ``method``.
UNARY: dict[str, Any] = {
    name: name.lower()
    for name in (
        *("ABS", "CEIL", "EXP", "FLOOR", "LOG", "LOGICAL_NOT"),
        *("NEG", "RSQRT", "SIN", "SQRT", "COS", "ROUND", "SIGN"),
    )
}
BINARY: dict[str, Any] = {"POW": "power"} | {
    name: name.lower()
    for name in (
        *("ADD", "SUB", "MUL", "DIV", "FLOOR_DIV"),
        *("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"),
        *("FLOOR_MOD", "ATAN2", "BITWISE_XOR"),
    )
}
COMPARISONS: dict[str, Any] = {
    name: name.lower()
    for name in ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
}
LOGICAL: dict[str, Any] = {"LOGICAL_AND": "and", "LOGICAL_OR": "or"}
REDUCTIONS: dict[str, Any] = {
    "MEAN": "mean",
    "SUM": "sum",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_PROD": "prod",
}
BOOL_REDUCTIONS: dict[str, Any] = {"REDUCE_ANY": "max", "REDUCE_ALL": "min"}
POOLS: dict[str, Any] = {
    "AVERAGE_POOL_2D": "average",
    "MAX_POOL_2D": "max",
    "L2_POOL_2D": "l2",
}
FUNCTIONS: dict[str, Any] = {"LOGISTIC": "sigmoid"} | {
    name: name.lower() for name in ("RELU", "ELU", "HARD_SWISH", "TANH", "SQUARE")
}
BOUNDED_RELUS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
RESIZES: dict[str, Any] = {
    "RESIZE_BILINEAR": "bilinear",
    "RESIZE_NEAREST_NEIGHBOR": "nearest",
}

_OPERATORS_OF_TABLES = {
    "Add": "ADD",
    "ArgMax": "ARG_MAX",
    "ArgMin": "ARG_MIN",
    "BatchMatMul": "BATCH_MATMUL",
    "BidirectionalSequenceLSTM": "BIDIRECTIONAL_SEQUENCE_LSTM",
    "BidirectionalSequenceRNN": "BIDIRECTIONAL_SEQUENCE_RNN",
    "Bucketize": "BUCKETIZE",
    "CallOnce": "CALL_ONCE",
    "Cast": "CAST",
    "Concatenation": "CONCATENATION",
    "Conv2D": "CONV_2D",
    "Conv3D": "CONV_3D CONV_3D_TRANSPOSE",
    "Cumsum": "CUMSUM",
    "DepthToSpace": "DEPTH_TO_SPACE",
    "DepthwiseConv2D": "DEPTHWISE_CONV_2D",
    "Div": "DIV",
    "EmbeddingLookupSparse": "EMBEDDING_LOOKUP_SPARSE",
    "FakeQuant": "FAKE_QUANT",
    "FullyConnected": "FULLY_CONNECTED",
    "Gather": "GATHER",
    "Gelu": "GELU",
    "Hashtable": "HASHTABLE",
    "If": "IF",
    "L2Norm": "L2_NORMALIZATION",
    "LeakyRelu": "LEAKY_RELU",
    "LocalResponseNormalization": "LOCAL_RESPONSE_NORMALIZATION",
    "LSHProjection": "LSH_PROJECTION",
    "LSTM": "LSTM",
    "MirrorPad": "MIRROR_PAD",
    "Mul": "MUL",
    "OneHot": "ONE_HOT",
    "Pack": "PACK",
    "Pool2D": " ".join(POOLS),
    "Random": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
    "Reducer": " ".join(REDUCTIONS | BOOL_REDUCTIONS),
    "Reshape": "RESHAPE",
    "ResizeBilinear": "RESIZE_BILINEAR",
    "ResizeNearestNeighbor": "RESIZE_NEAREST_NEIGHBOR",
    "ReverseSequence": "REVERSE_SEQUENCE",
    "RNN": "RNN",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Shape": "SHAPE",
    "Softmax": "SOFTMAX",
    "SpaceToDepth": "SPACE_TO_DEPTH",
    "SparseToDense": "SPARSE_TO_DENSE",
    "Split": "SPLIT",
    "SplitV": "SPLIT_V",
    "Squeeze": "SQUEEZE",
    "StableHLOComposite": "STABLEHLO_COMPOSITE",
    "StablehloGather": "STABLEHLO_GATHER",
    "StablehloPad": "STABLEHLO_PAD",
    "StablehloReduceWindow": "STABLEHLO_REDUCE_WINDOW",
    "StablehloScatter": "STABLEHLO_SCATTER",
    "StridedSlice": "STRIDED_SLICE",
    "Sub": "SUB",
    "SVDF": "SVDF",
    "TransposeConv": "TRANSPOSE_CONV",
    "UnidirectionalSequenceLSTM": "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "Unique": "UNIQUE",
    "Unpack": "UNPACK",
    "VarHandle": "VAR_HANDLE",
    "While": "WHILE",
}
OPTIONS = {
    operator: f"{table}Options"
    for table, operators in _OPERATORS_OF_TABLES.items()
    for operator in operators.split()
}
"""Each operator's table of options, where that has any fields."""
