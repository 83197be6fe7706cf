"""Descriptions of tensors, and constant tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opsapi.arrays import (
    FLOAT32,
    Array,
    DType,
    Shape,
    Spec,
    as_dtype,
    astype,
    checks,
    clamp,
    dtype_of,
    is_array,
    is_float,
    is_integer,
    limits,
    quietly,
)
from opsapi.arrays.places import on_host
from opsapi.errors import ArgumentError, ArgumentTypeError, OpsapiError
from opsapi.quant.coding import Coding

__all__ = ["Constant", "Infos", "TensorInfo"]

_MOST_AXES = 64


@dataclass(frozen=True, slots=True, init=False, repr=False)
class TensorInfo:
    """The shape, storage type and quantization of a tensor.

    With a ``scale``, a stored integer ``q`` stands for ``scale * (q - zero_point)``.
    A sequence of scales, one per index of ``axis``, quantizes per axis; the zero
    point may then be a sequence too. Scales are held as float32.

    ``bits=4`` marks int8 storage that a model's file packs two values to a byte.
    Runtimes have other kernels for such weights, which may round otherwise.
    """

    shape: Shape
    dtype: DType
    scale: float | tuple[float, ...] | None
    zero_point: int | tuple[int, ...]
    axis: int | None
    name: str | None
    bits: int | None

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        *,
        scale: Any = None,
        zero_point: Any = 0,
        axis: int | None = None,
        name: str | None = None,
        bits: int | None = None,
    ) -> None:
        try:
            shape, dtype = checks.integers("shape", shape, least=0), as_dtype(dtype)
            self._set(shape=shape, dtype=dtype, name=name, bits=bits)
            if len(shape) > _MOST_AXES or self.spec.nbytes >= 2**63:
                raise ArgumentError(
                    f"no array has shape {shape}: the limits are {_MOST_AXES} axes "
                    "and 2**63 bytes"
                )
            if bits is not None and (bits != 4 or dtype != np.int8):
                raise ArgumentError(
                    f"bits may be 4, for int8, but got {bits} for {dtype}"
                )
            if scale is not None:
                self._set_quantization(scale, zero_point, axis)
            elif axis is not None or np.count_nonzero(on_host(zero_point)):
                raise ArgumentError("a zero_point or an axis needs a scale as well")
            else:
                self._set(scale=None, zero_point=0, axis=None)
        except OpsapiError as error:
            label = "TensorInfo" if name is None else f"TensorInfo {name!r}"
            raise type(error)(f"{label}: {error}") from None

    def _set(self, **fields: Any) -> None:
        for field, value in fields.items():
            object.__setattr__(self, field, value)

    def _set_quantization(self, scale: Any, zero_point: Any, axis: int | None) -> None:
        if not is_integer(self.dtype) or self.dtype == np.uint64:
            raise ArgumentError(
                f"only integers within int64 take a scale, but got {self.dtype}"
            )
        scales, points = _scales(scale), _zero_points(zero_point, self.dtype)
        if axis is None:
            if len(scales) != 1 or len(points) != 1:
                raise ArgumentError(
                    f"got {len(scales)} scales and {len(points)} zero points; give "
                    "one of each, or the axis that they run along"
                )
            self._set(scale=scales[0], zero_point=points[0], axis=None)
            return
        axis = checks.axis(axis, len(self.shape))
        length = self.shape[axis]
        if len(scales) != length or len(points) not in (1, length):
            raise ArgumentError(
                f"axis {axis} of shape {self.shape} needs {length} scales and 1 or "
                f"{length} zero points, but got {len(scales)} and {len(points)}"
            )
        shared = len(set(points)) == 1
        self._set(scale=scales, zero_point=points[0] if shared else points, axis=axis)

    @property
    def quantized(self) -> bool:
        return self.scale is not None

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    def coding(self) -> Coding:
        """Build the map to real values. Integers with no scale stand for themselves."""

        def aligned(values: Any) -> Array:
            if self.axis is None or not np.ndim(values):
                return values
            behind = len(self.shape) - 1 - self.axis
            return np.reshape(values, (len(values), *(1,) * behind))

        scale = 1 if self.scale is None else self.scale
        return Coding(self.dtype, aligned(scale), aligned(self.zero_point))

    @quietly
    def quantize(self, x: Array, /) -> Array:
        """Encode real values as float32, with ties away from zero, saturating."""
        x = self._operand(x)
        if not is_float(dtype_of(x)):
            raise ArgumentTypeError(
                f"{self} quantizes real values but got {dtype_of(x)}; convert to float"
            )
        wide = self.dtype.itemsize == 8
        codes = self.coding().encode(x if wide else astype(x, FLOAT32))
        return clamp(codes, -8, 7) if self.bits else codes

    def dequantize(self, codes: Array, /) -> Array:
        """Decode stored values to float32."""
        codes = self._operand(codes)
        if dtype_of(codes) != self.dtype:
            raise ArgumentTypeError(
                f"{self} dequantizes {self.dtype} but got {dtype_of(codes)}"
            )
        return self.coding().decode(codes)

    def _operand(self, x: Any) -> Array:
        x = x if is_array(x) else on_host(x)
        if self.axis is not None:
            back = self.axis - len(self.shape)
            if x.ndim < -back or x.shape[back] != self.shape[back]:
                raise ArgumentError(
                    f"{self} needs {self.shape[back]} values along axis {back}, "
                    f"but got shape {tuple(x.shape)}"
                )
        return x

    def __repr__(self) -> str:
        parts = [str(self.shape), repr(self.dtype.name)]
        if self.quantized:
            parts.append(f"scale={_brief(self.scale, np.float32)}")
            parts.append(f"zero_point={_brief(self.zero_point, int)}")
        if self.axis is not None:
            parts.append(f"axis={self.axis}")
        if self.name is not None:
            parts.append(f"name={self.name!r}")
        if self.bits is not None:
            parts.append(f"bits={self.bits}")
        return f"TensorInfo({', '.join(parts)})"


Infos: TypeAlias = Sequence[TensorInfo]


class Constant:
    """An input whose values are fixed. They are copied here, to the host.

    An array of ``ml_dtypes.int4`` is widened to int8.
    """

    __slots__ = ("array", "info")

    def __init__(
        self,
        array: Array,
        *,
        scale: Any = None,
        zero_point: Any = 0,
        axis: int | None = None,
    ) -> None:
        kind = getattr(getattr(array, "dtype", None), "type", object)
        bits = 4 if kind.__name__ == "int4" else None
        values = np.asarray(array).astype(np.int8) if bits else on_host(array)
        self.array = values if _frozen(values) else np.array(values, order="C")
        self.array.flags.writeable = False
        shape, dtype = self.array.shape, self.array.dtype
        self.info = TensorInfo(
            shape, dtype, scale=scale, zero_point=zero_point, axis=axis, bits=bits
        )

    def __repr__(self) -> str:
        return f"Constant({self.info})"


def _frozen(values: Array) -> bool:
    """Tell whether an array is a plain view of a `bytes`, which nobody can change."""
    owner = values
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    plain = values.flags.c_contiguous and values.flags.aligned
    return isinstance(owner, bytes) and plain and not values.flags.writeable


@quietly
def _scales(values: Any) -> tuple[float, ...]:
    given = on_host(values)
    if given.ndim > 1 or not (is_float(given.dtype) or is_integer(given.dtype)):
        raise ArgumentTypeError(
            f"scale must be a number or a flat sequence of them but got {values!r}"
        )
    scales = given.astype(FLOAT32).ravel()
    invalid = given.ravel()[~((scales >= np.finfo(FLOAT32).tiny) & (scales < np.inf))]
    if invalid.size:
        raise ArgumentError(
            "scale must be positive and finite (a normal float32, from 1.2e-38 to "
            f"3.4e38) but got {invalid[0]}"
        )
    return tuple(scales.tolist())


def _zero_points(values: Any, dtype: DType) -> tuple[int, ...]:
    points = checks.integers("zero_point", np.atleast_1d(on_host(values)))
    low, high = limits(dtype)
    for point in points:
        if not low <= point <= high:
            raise ArgumentError(
                f"zero_point must be from {low} to {high} for {dtype} but got {point}"
            )
    return points


def _brief(values: Any, kind: type) -> str:
    if not isinstance(values, tuple):
        return str(kind(values))
    shown = [str(kind(value)) for value in values[:4]] + ["..."] * (len(values) > 4)
    return f"[{', '.join(shown)}]"
