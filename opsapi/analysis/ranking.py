"""Reading a model's output as scores of classes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opsapi.arrays import Array, is_float
from opsapi.errors import ArgumentError
from opsapi.quant import TensorInfo

TIE_RULE = "of equal scores, the class with the lowest number ranks first"


def scoring_output(outputs: Sequence[TensorInfo], choice: int | str | None) -> int:
    """Return the position of the output that holds the scores."""
    names = [info.name for info in outputs]
    if choice in names and choice is not None:
        return names.index(choice)
    if choice is None and len(outputs) == 1:
        return 0
    if str(choice) in map(str, range(len(outputs))):
        return int(str(choice))
    listed = ", ".join(f"{k} ({name!r})" for k, name in enumerate(names))
    raise ArgumentError(f"use --scores to choose among the outputs {listed}")


def is_scores(y: Array, samples: int) -> bool:
    """Tell whether an array has just one row of several values for each sample."""
    return y.size > samples > 0 and y.size == samples * max(
        y.shape[1:] if samples > 1 or y.ndim > 1 else y.shape, default=0
    )


def rows_of_scores(y: Array, info: TensorInfo, samples: int) -> Array:
    """Give a row for each sample, of values in the order of the real ones."""
    if not is_scores(y, samples):
        raise ArgumentError(
            f"the output {info.name!r} has shape {y.shape}, which is not one row of "
            f"scores for each of {samples} sample(s)"
        )
    if info.axis is not None or (is_float(y.dtype) and y.dtype.itemsize < 4):
        y = info.dequantize(y)
    return y.reshape(samples, -1)


def best_first(scores: Array) -> Array:
    """Order the classes of each row by `TIE_RULE`. NaN comes last."""
    return np.argsort(-scores.astype(np.float64), kind="stable")
