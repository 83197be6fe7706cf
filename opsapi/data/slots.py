"""What a model wants for each input, and fitting an array to it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsapi.arrays import Array, checks, is_float, limits
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.quant import TensorInfo

_CODING = ("dtype", "scale", "zero_point")


@dataclass(frozen=True)
class Slot:
    """One input. Its ``shape`` has None where the model leaves a dimension open."""

    info: TensorInfo
    shape: tuple[int | None, ...]
    name: str
    ranked: bool = True
    """Whether the model says how many dimensions there are."""

    @property
    def stacks(self) -> bool:
        """Whether it takes any number of samples along its first axis."""
        return self.shape[:1] in ((1,), (None,)) and self.shape != (None,)

    def __str__(self) -> str:
        shape = dimensions(self.shape) if self.ranked else "of any shape"
        return f"input {self.name!r} ({self.info.dtype} {shape})"

    def shaped(self, x: Array) -> Array:
        """Check a shape. A sample may lack its leading 1, or keep it in a stack."""
        if x.dtype.kind in "OSU":
            held = type(x.flat[0] if x.size else x).__name__
            raise ArgumentTypeError(f"{self} takes an array of numbers, not a {held}")
        if not self.ranked:
            return x
        if self.stacks and x.ndim > len(self.shape) and x.shape[1] == 1:
            with suppress(ArgumentError):
                return self.shaped(x[:, 0])
        wanted = (None, *self.shape[1:]) if self.stacks else self.shape
        for candidate in (x, x[None]) if self.stacks else (x,):
            if checks.fits(wanted, candidate.shape):
                return candidate
        raise ArgumentError(f"shape {dimensions(x.shape)} does not fit {self}")

    def typed(self, x: Array, *, convert: bool = False) -> Array:
        """Check a type. With ``convert``, the values are real ones to be encoded."""
        info = self.info
        if x.dtype == info.dtype:
            return x
        real = is_float(x.dtype)
        # Integers of another type could be codes or real values: neither is assumed.
        possible = real or (x.dtype.kind in "biu" and not info.quantized)
        if not (convert and possible):
            verb = "quantize" if info.quantized else "convert"
            advice = f"; use --convert to {verb} its values" if possible else ""
            raise ArgumentTypeError(f"type {x.dtype} does not fit {self}{advice}")
        if info.quantized:
            return info.quantize(x)
        if not is_float(info.dtype) and not _holds(info, x):
            raise ArgumentError(f"its {x.dtype} values do not all fit {self}")
        with np.errstate(over="ignore"):
            return x.astype(info.dtype)

    def translated(self, x: Array, source: Slot | None) -> Array:
        """Encode the values that ``x`` stands for in ``source``, or else for itself.

        The channels are moved if this input has them on the other side.
        """
        ours, theirs = self.info, source.info if source else TensorInfo((), x.dtype)
        if any(getattr(ours, f) != getattr(theirs, f) for f in _CODING):
            x = theirs.dequantize(x) if theirs.quantized or ours.quantized else x
            x = self.typed(x, convert=True)
        for y in layouts(x):
            with suppress(ArgumentError):
                return self.shaped(y)
        raise ArgumentError(
            f"the first model's {dimensions(x.shape)} does not fit the second's {self}"
        )


def layouts(x: Array) -> list[Array]:
    """List an array, and its views with the channels moved first and moved last."""
    return [x] if x.ndim < 3 else [x, np.moveaxis(x, -1, 1), np.moveaxis(x, 1, -1)]


def slots_of(model: Any) -> tuple[Slot, ...]:
    """Describe the inputs of a `Model`."""
    return tuple(
        Slot(info, dims or (), info.name or str(position), ranked=dims is not None)
        for position, (info, dims) in enumerate(model.input_ports)
    )


def input_order(first: Sequence[Slot], second: Sequence[Slot]) -> list[int]:
    """Find each of one model's inputs among another's: by name, or else by position."""
    names = [slot.name for slot in first]
    if len(set(names)) == len(names) and {slot.name for slot in second} == set(names):
        return [names.index(slot.name) for slot in second]
    return list(range(len(second)))


def sample_count(slots: Sequence[Slot], arrays: Sequence[Array]) -> int:
    """Count the samples that are stacked in a model's inputs."""
    return len(arrays[0]) if slots and all(slot.stacks for slot in slots) else 1


def dimensions(shape: tuple[int | None, ...]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape) or "scalar"


def _holds(info: TensorInfo, x: Array) -> bool:
    low, high = (0, 1) if info.dtype == bool else limits(info.dtype)
    return bool(np.all((x >= low) & (x <= high) & (x == np.floor(x))))
