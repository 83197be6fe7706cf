"""Running sums and products."""

from __future__ import annotations

from typing import Literal, TypeAlias, get_args

from opsapi.arrays import (
    BOOL,
    Array,
    astype,
    checks,
    dtype_of,
    is_float,
    namespace,
    widest_float,
    working_type,
)
from opsapi.errors import ArgumentTypeError
from opsapi.ops.common import operator
from opsapi.ops.slicing import span

__all__ = ["cumulative"]

Running: TypeAlias = Literal["sum", "prod"]


@operator
def cumulative(
    x: Array,
    /,
    *,
    operation: Running,
    axis: int,
    exclusive: bool = False,
    reverse: bool = False,
) -> Array:
    """Take the ``"sum"`` or ``"prod"`` of each value and those before it on an axis.

    ``exclusive`` leaves the value itself out, and ``reverse`` runs from the end. Floats
    accumulate in float64, so long sums do not drift; integers wrap. The result has the
    type of ``x``.
    """
    checks.choice("operation", operation, get_args(Running))
    xp, dtype, axis = namespace(x), dtype_of(x), checks.axis(axis, x.ndim)
    exclusive = checks.flag("exclusive", exclusive)
    if dtype == BOOL:
        raise ArgumentTypeError("needs numbers but got bool; cast it")
    every = range(x.shape[axis])
    order = every[::-1] if checks.flag("reverse", reverse) else every
    terms = astype(span(x, axis, order), widest_float(x) if is_float(dtype) else dtype)
    run = getattr(xp, f"cumulative_{operation}")
    totals = run(terms, axis=axis, dtype=terms.dtype, include_initial=exclusive)
    return astype(astype(span(totals, axis, order), working_type(dtype)), dtype)
