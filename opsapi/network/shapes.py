"""Matching the shapes of a call to a model's: open dimensions, and stacked samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opsapi.arrays import Shape, checks
from opsapi.errors import ArgumentError
from opsapi.network.source import Port


class Call(NamedTuple):
    """The shapes that the network is built for, and how many samples are stacked."""

    shapes: tuple[Shape, ...]
    count: int | None = None  # type: ignore[assignment]


def matched(ports: Sequence[Port], shapes: Sequence[Shape]) -> Call:
    """Take open dimensions from the shapes, and any other leading 1 for samples."""
    if all(map(fits, ports, shapes)):
        return Call(tuple(shapes))
    if call := as_samples(ports, shapes):
        return call
    for position, (port, shape) in enumerate(zip(ports, shapes, strict=True)):
        if not fits(port, _one_sample(port, shape)):
            stack = ", or such samples stacked," if _stackable(port) else ""
            raise ArgumentError(
                f"input {position} must have shape {spelled(port)}{stack} but got "
                f"{shape}"
            )
    raise ArgumentError(
        "each input with a leading 1 needs the same number of samples, but got shapes "
        + ", ".join(map(str, shapes))
    )


def as_samples(ports: Sequence[Port], shapes: Sequence[Shape]) -> Call | None:
    """Read the shapes as stacked samples, if they can be."""
    singles = tuple(map(_one_sample, ports, shapes))
    if not all(map(fits, ports, singles)):
        return None
    pairs = zip(ports, shapes, strict=True)
    counts = {shape[0] for port, shape in pairs if _stackable(port) and shape}
    return Call(singles, *counts) if len(counts) == 1 and counts != {1} else None


def stacked(shape: Shape, count: int | None) -> Shape:
    """Return the shape of ``count`` arrays concatenated. Scalars make a vector."""
    if count is None:
        return shape
    return (count * shape[0], *shape[1:]) if shape else (count,)


def spelled(port: Port) -> str:
    return "any" if port.dims is None else str(port.dims).replace("None", "?")


def _stackable(port: Port) -> bool:
    return bool(port.dims) and port.info.shape[:1] == (1,)


def _one_sample(port: Port, shape: Shape) -> Shape:
    return (1, *shape[1:]) if shape and _stackable(port) else shape


def fits(port: Port, shape: Shape) -> bool:
    return port.dims is None or checks.fits(port.dims, shape)
