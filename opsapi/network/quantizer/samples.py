"""Calibration samples of any form, as a stream of checked single inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from opsapi.arrays import Array, Shape, is_array, is_float, quietly
from opsapi.arrays.places import on_host
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.network.model import Model
from opsapi.network.rows import opens_first, rows_interact
from opsapi.network.shapes import fits, spelled
from opsapi.network.source import Port

Sample = tuple[Array, ...]


def singles(samples: Any, model: Model) -> Iterator[Sample]:
    """Yield the inputs of one run at a time, all of the same shapes."""
    ports, number = model.input_ports, 0
    first: Sample = ()
    for item in _items(samples, len(ports)):
        try:
            arrays = list(map(on_host, _per_input(item, ports)))
            if not number and _are_one_sequence(arrays, model):
                ports = tuple(map(_fixed, ports, arrays))
            for sample in _unstacked(arrays, ports):
                first = first or tuple(map(np.array, sample))
                _check_shapes(sample, first)
                if number == 1:
                    _check_apart(first, sample, model)
                yield tuple(map(_checked, sample, ports))
                number += 1
        except (ArgumentError, ArgumentTypeError) as error:
            raise type(error)(f"sample {number}: {error}") from None
    if not number:
        raise ArgumentError("there are no samples; calibration needs some real inputs")


def _check_shapes(sample: Sample, first: Sample) -> None:
    found, shapes = ([x.shape for x in arrays] for arrays in (sample, first))
    if found != shapes:
        raise ArgumentError(
            f"its shapes are {found}, but the first's are {shapes}; the new model has "
            "one set of shapes, so pad or crop the samples"
        )


def _check_apart(first: Sample, second: Sample, model: Model) -> None:
    """Refuse single steps of a sequence, which the new model would run as a batch."""
    rows = [
        np.concatenate([x, y]) if opens_first(port) and len(x) == 1 else x
        for x, y, port in zip(first, second, model.input_ports, strict=True)
    ]
    joined = any(x is not y for x, y in zip(rows, first, strict=True))
    if joined and _are_one_sequence(rows, model):
        raise ArgumentError(
            "the model's rows affect each other, so its first dimension is a length, "
            "such as time; give whole sequences, each as one item or one file"
        )


def _items(samples: Any, count: int) -> Iterable[Any]:
    if is_array(samples) or isinstance(samples, Mapping):
        return [samples]
    if count > 1 and isinstance(samples, tuple | list) and any(map(is_array, samples)):
        return [samples]
    iterable = isinstance(samples, Iterable) or hasattr(samples, "__getitem__")
    if not iterable or isinstance(samples, str | bytes):
        raise ArgumentTypeError(
            "samples must be an array of stacked inputs, or an iterable of inputs, "
            f"but got {type(samples).__name__}"
        )
    return samples


def _are_one_sequence(arrays: Sequence[Array], model: Model) -> bool:
    """Tell whether an open first dimension is a length, by trying two rows apart."""
    ports = model.input_ports
    opened = list(map(opens_first, ports))
    if not all(fits(port, x.shape) for port, x in zip(ports, arrays, strict=True)):
        return False
    if min((len(x) for x in compress(arrays, opened)), default=0) < 2:
        return False
    ends = (x[[0, -1]] if o else x for x, o in zip(arrays, opened, strict=True))
    return rows_interact(model, list(map(_checked, ends, ports)))


def _fixed(port: Port, x: Array) -> Port:
    return Port.fixed(replace(port.info, shape=x.shape))


def _unstacked(arrays: Sequence[Array], ports: Sequence[Port]) -> Iterable[Sample]:
    stacks = list(map(_rows, arrays, ports))
    if len(counts := {len(stack) for stack in stacks}) > 1:
        raise ArgumentError(f"its inputs hold {sorted(counts)} samples, not one number")
    return zip(*stacks, strict=True)


def _per_input(item: Any, ports: Sequence[Port]) -> Sequence[Any]:
    names = [port.info.name for port in ports]
    if isinstance(item, Mapping):
        if set(item) != set(names):
            raise ArgumentError(f"it has {list(item)}, but the inputs are {names}")
        return [item[name] for name in names]
    several = isinstance(item, tuple | list) and (
        len(ports) > 1 or any(getattr(x, "ndim", 0) for x in item)
    )
    arrays = item if several else [item]
    if len(arrays) != len(ports):
        raise ArgumentError(
            f"it has {len(arrays)} part(s), but the model takes {len(ports)} input(s), "
            "and no labels"
        )
    return arrays


def _rows(x: Array, port: Port) -> Array:
    """Return an array whose first axis counts the runs."""
    dims = port.dims
    batch = port.info.shape[0] if dims and (dims[0] or len(dims) > 1) else 0
    if batch and x.ndim and fits(port, one := (batch, *x.shape[1:])):
        if len(x) % batch:
            raise ArgumentError(f"{len(x)} samples do not fill batches of {batch}")
        return x.reshape(len(x) // batch, *one)
    shapes: list[Shape] = [(1, *x.shape), x.shape, *[(1, 1, *x.shape)] * (batch == 1)]
    for shape in shapes:
        if shape and fits(port, shape[1:]):
            return x.reshape(shape)
    raise ArgumentError(
        f"{_called(port)} must have shape {spelled(port)}, or be such samples stacked, "
        f"but got {x.shape}"
    )


@quietly
def _checked(x: Array, port: Port) -> Array:
    dtype = port.info.dtype
    if is_float(dtype) != (x.dtype.kind in "fV") or x.dtype.kind not in "biufV":
        raise ArgumentTypeError(
            f"{_called(port)} must be {dtype} but got {x.dtype}; prepare the samples "
            "as you would to run the model"
        )
    values = np.array(x, dtype)
    if is_float(dtype) and not np.all(np.isfinite(values)):
        raise ArgumentError(f"{_called(port)} holds NaN or infinity")
    if not is_float(dtype) and np.any(values != x):
        raise ArgumentError(f"{_called(port)} holds values that {dtype} cannot")
    return values


def _called(port: Port) -> str:
    return f"the input {port.info.name!r}" if port.info.name else "an input"
