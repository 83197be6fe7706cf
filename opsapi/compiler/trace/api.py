"""The array API namespace of traced arrays."""

# ruff: noqa: F401

from math import e, inf, nan, pi
from typing import Any

from opsapi.arrays import as_dtype as _as_dtype
from opsapi.arrays import checks as _checks
from opsapi.arrays.dtypes import NAMED as _NAMED
from opsapi.compiler.trace.array import NotInTheStandard, result_type
from opsapi.compiler.trace.creation import Info as __array_namespace_info__
from opsapi.compiler.trace.creation import (
    arange,
    asarray,
    astype,
    can_cast,
    empty,
    empty_like,
    eye,
    finfo,
    full,
    full_like,
    iinfo,
    isdtype,
    linspace,
    ones,
    ones_like,
    tril,
    triu,
    zeros,
    zeros_like,
)
from opsapi.compiler.trace.elementwise import (
    abs,
    add,
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    ceil,
    clip,
    conj,
    copysign,
    divide,
    equal,
    floor,
    floor_divide,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    nextafter,
    not_equal,
    positive,
    real,
    reciprocal,
    remainder,
    round,
    sign,
    signbit,
    sqrt,
    square,
    subtract,
    trunc,
    where,
)
from opsapi.compiler.trace.exponential import (
    acosh,
    asinh,
    atanh,
    cosh,
    exp,
    expm1,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    pow,
    sinh,
    tanh,
)
from opsapi.compiler.trace.indexing import getitem as _getitem
from opsapi.compiler.trace.indexing import setitem as _setitem
from opsapi.compiler.trace.indexing import take, take_along_axis
from opsapi.compiler.trace.loops import scan as _scan
from opsapi.compiler.trace.manipulation import (
    broadcast_arrays,
    broadcast_to,
    concat,
    expand_dims,
    flip,
    matrix_transpose,
    meshgrid,
    moveaxis,
    permute_dims,
    repeat,
    reshape,
    roll,
    squeeze,
    stack,
    tile,
    unstack,
)
from opsapi.compiler.trace.reductions import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    diff,
    matmul,
    max,
    mean,
    min,
    prod,
    std,
    sum,
    tensordot,
    var,
    vecdot,
)
from opsapi.compiler.trace.running import cumulative_prod, cumulative_sum
from opsapi.compiler.trace.searching import isin, searchsorted
from opsapi.compiler.trace.trigonometric import (
    acos,
    asin,
    atan,
    atan2,
    cos,
    hypot,
    sin,
    tan,
)

__array_api_version__ = "2025.12"

newaxis = None
broadcast_shapes = _checks.broadcast
globals().update(_NAMED)  # The data types, from bool to float64.


def __getattr__(name: str) -> Any:
    if name == "bfloat16":
        return _as_dtype(name)
    raise NotInTheStandard(
        f"{name!r} cannot be compiled: tracing offers the array API without sorting, "
        "shapes that depend on data, complex numbers, and the linalg and fft extensions"
    )
