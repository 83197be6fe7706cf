"""What a recording offers, whether it has just been made or was loaded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from opsapi.arrays import Array
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.quant import TensorInfo
from opsapi.text import suggestion

__all__ = ["LayerValues", "Rescaling"]

T = TypeVar("T")


class Rescaling(NamedTuple):
    """One step from exact integers toward codes. What does not apply is None."""

    accumulators: Array | None = None
    """The integers, with any bias added. Those of a recurrent layer, step by step."""
    ratios: Array | None = None
    """The real numbers that they are to be multiplied by: one, or one per channel."""
    multipliers: Array | None = None
    """In fixed point, each ratio is ``multiplier * 2**(shift - 31)``."""
    shifts: Array | None = None


@dataclass(frozen=True, eq=False, repr=False)
class LayerValues:
    """One operator in one run. An omitted input is None."""

    position: int
    kind: str
    name: str
    inputs: tuple[Array | None, ...]
    outputs: tuple[Array, ...]
    input_infos: tuple[TensorInfo | None, ...]
    output_infos: tuple[TensorInfo, ...]
    rescalings: tuple[Rescaling, ...]
    """In order. An addition has one for each input, and then the output's."""
    clamp: tuple[Any, Any] | None
    """The least and the greatest stored value that the output is limited to."""

    @property
    def output(self) -> Array:
        return self.outputs[0]

    @property
    def _last(self) -> Rescaling:
        return self.rescalings[-1] if self.rescalings else Rescaling()

    @property
    def accumulators(self) -> Array | None:
        """Those of the last rescaling, as are `ratios`, `multipliers` and `shifts`."""
        return self._last.accumulators

    @property
    def ratios(self) -> Array | None:
        return self._last.ratios

    @property
    def multipliers(self) -> Array | None:
        return self._last.multipliers

    @property
    def shifts(self) -> Array | None:
        return self._last.shifts

    def __repr__(self) -> str:
        return f"<layer {self.position} ({self.kind}) {self.name!r}>"


def look_up(entries: Mapping[Any, T], key: Any, what: str) -> T:
    """Find something by its name or its number."""
    if isinstance(key, bool) or not isinstance(key, str | int | np.integer):
        raise ArgumentTypeError(f"a {what} goes by its name or number but got {key!r}")
    if key in entries:
        return entries[key]
    if isinstance(key, str):
        hint = suggestion(key, entries)
    else:
        numbers = [number for number in entries if not isinstance(number, str)]
        hint = f"; they go from {min(numbers)} to {max(numbers)}" if numbers else ""
    raise ArgumentError(f"there is no {what} {key!r}{hint}")


def shown(array: Array, info: TensorInfo, dequantize: bool) -> Array:
    return info.dequantize(array) if dequantize and info.quantized else array
