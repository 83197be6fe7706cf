"""Data types, and the tensors that a file holds or declares."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from opsapi import limits
from opsapi.arrays import BOOL, FLOAT32, Array, DType
from opsapi.arrays.dtypes import NAMED, is_bfloat16
from opsapi.errors import ArgumentError, ModelError
from opsapi.network import Port
from opsapi.quant import TensorInfo

_MOST_READINGS = 16
"""Of all of an external file, whose bytes several tensors may share."""


def text(name: str | bytes) -> str:
    """Return a string of the file. One that is not UTF-8 comes as bytes."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def stored_type(code: int) -> DType:
    """Return the type of one of ONNX's numbers, which may be a `narrow` one."""
    if code not in TensorProto.DataType.values():
        raise ArgumentError(f"there is no data type {code}")
    name = TensorProto.DataType.Name(code).lower()
    if name.startswith(("undefined", "string", "complex")):
        raise ArgumentError(f"the data type {name} is not supported")
    return helper.tensor_dtype_to_np_dtype(code)


def data_type(code: int) -> DType:
    """Return the type of one of ONNX's numbers, if layers can compute in it."""
    dtype = stored_type(code)
    if narrow(dtype):
        raise ArgumentError(f"the data type {dtype} is supported only for weights")
    return dtype


def narrow(dtype: DType) -> bool:
    """Tell whether a type is an integer under 8 bits, or a float under 16."""
    return not (dtype.name in NAMED or is_bfloat16(dtype))


def widened(dtype: DType) -> DType:
    """Return the type in which a network holds the values of this one."""
    if not narrow(dtype):
        return dtype
    if "int" not in dtype.name:
        return FLOAT32
    return np.dtype("uint8" if dtype.name.startswith("u") else "int8")


def port(declared: onnx.ValueInfoProto, role: str) -> Port:
    """Describe an input or an output. A dimension with no length is open."""
    kind, tensor = declared.type.WhichOneof("value"), declared.type.tensor_type
    try:
        if kind not in (None, "tensor_type"):
            raise ArgumentError(f"the type {kind.removesuffix('_type')} is no tensor")
        untyped = role == "output" and not tensor.elem_type
        dtype = FLOAT32 if untyped else data_type(tensor.elem_type)
        dims = tuple(
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
            for dim in tensor.shape.dim
        )
        shape = [1 if length is None else length for length in dims]
        info = TensorInfo(shape, dtype, name=text(declared.name))
    except ArgumentError as error:
        raise ModelError(f"the {role} {declared.name!r}: {error}") from None
    return Port(info, dims if tensor.HasField("shape") else None)


def ports(declared: Iterable[onnx.ValueInfoProto]) -> dict[str, Port]:
    """Describe by name those tensors that have a type which layers can compute in."""
    found = {}
    for tensor in declared:
        with suppress(ModelError):
            found[text(tensor.name)] = port(tensor, "input")
    return found


class Tensors:
    """Reads the tensors of a model that lies in one of ``folders``."""

    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self.external: list[bytes] = []
        """All that was read from other files."""
        self._unread: dict[Path, int] = {}

    def dense(self, tensor: TensorProto) -> Array:
        """Return a tensor's values, read-only and in the type that the file has."""
        try:
            values = self._values(tensor)
        except (ValueError, TypeError, OverflowError, OSError) as error:
            raise ModelError(f"the tensor {tensor.name!r}: {error}") from None
        values.flags.writeable = False
        return values

    def sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        """Return all the values of a sparse tensor."""
        values, where = self.dense(tensor.values), self.dense(tensor.indices)
        shape = tuple(tensor.dims)
        try:
            limits.check_sparse(shape, values.nbytes)
            result = np.zeros(shape, values.dtype)
            if where.ndim == 2:
                where = np.ravel_multi_index(tuple(where.T), shape)
            if values.shape != where.shape or np.any(where < 0):
                raise ValueError("its indices do not fit its values")
            result.reshape(-1)[where] = values
        except (ValueError, TypeError, IndexError) as error:
            raise ModelError(f"the tensor {tensor.values.name!r}: {error}") from None
        return result

    def _values(self, tensor: TensorProto) -> Array:
        dtype, shape = stored_type(tensor.data_type), tuple(tensor.dims)
        limits.check_axes(len(shape))
        if min(shape, default=0) < 0:
            raise ValueError(f"no array has shape {shape}")
        size = math.prod(shape) * dtype.itemsize
        if tensor.data_location == TensorProto.EXTERNAL:
            data = self._external(tensor, None if narrow(dtype) else size)
        elif tensor.HasField("raw_data"):
            data = tensor.raw_data
        else:
            return numpy_helper.to_array(tensor)
        if narrow(dtype):
            packed = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=data)
            return numpy_helper.to_array(packed)
        if len(data) != size:
            raise ValueError(
                f"shape {shape} needs {size} bytes, but it has {len(data)}"
            )
        if dtype == BOOL:
            return np.asarray(np.frombuffer(data, np.uint8).reshape(shape) != 0)
        return np.frombuffer(data, dtype).reshape(shape)

    def _external(self, tensor: TensorProto, size: int | None) -> bytes:
        fields = {entry.key: os.fsdecode(entry.value) for entry in tensor.external_data}
        path, offset = self._inside(fields.get("location", "")), fields.get("offset", 0)
        left = path.stat().st_size - int(offset)
        length = int(fields.get("length", left if size is None else size))
        if int(offset) < 0 or not 0 <= length <= left:
            raise ValueError(f"{path.name!r} has no {length} bytes at offset {offset}")
        allowed = self._unread.get(path, _MOST_READINGS * path.stat().st_size)
        if length > allowed:
            raise ValueError(f"{path.name!r} is read over {_MOST_READINGS} times")
        self._unread[path] = allowed - length
        with path.open("rb") as file:
            file.seek(int(offset))
            self.external.append(file.read(length))
        return self.external[-1]

    def _inside(self, location: str) -> Path:
        if not self._folders:
            raise ValueError(
                f"its data is in the file {location!r}; load the model by its path"
            )
        path = Path(os.path.realpath(self._folders[0] / location))
        if not any(map(path.is_relative_to, self._folders)):
            raise ValueError(f"its data, {location!r}, is outside the model's folder")
        if not path.is_file():
            raise ValueError(f"the file {location!r}, which has its data, is missing")
        return path
