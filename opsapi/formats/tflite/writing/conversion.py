"""Writing conversions between types, and between reals and codes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opsapi.arrays import FLOAT32, INT32, is_float
from opsapi.formats.tflite.writing.flatbuffer import Slot
from opsapi.formats.tflite.writing.kernels import KERNELS
from opsapi.formats.tflite.writing.writer import (
    Results,
    Writer,
    coded_alike,
    exporter,
    real,
    require,
    require_plain_codes,
)
from opsapi.network.graph import Reinterpret
from opsapi.quant import Infos, TensorInfo
from opsapi.workloads import BitCast, Cast, Dequantize, FakeQuantization, Quantize

_BYTES = ("int8", "uint8")
_QUANTIZES_TO = {
    "float32": (*_BYTES, "int16"),
    "int8": (*_BYTES, "int16"),
    "uint8": (*_BYTES, "int16"),
    "int16": ("int8", "int16", "int32"),
    "int32": ("int8", "int16"),
}


@exporter(Quantize)
def _quantize(w: Writer, _: Quantize, outputs: Infos, x: Slot) -> Results:
    (y,) = outputs
    if coded_alike(x.info, y):
        return x
    fits = y.dtype in _QUANTIZES_TO.get(x.dtype.name, ()) and y.quantized
    require(fits, f"LiteRT's QUANTIZE does not go from {x.dtype} to {y}")
    if x.info.quantized:
        require_plain_codes(x.info, y)
    version = 3 if y.axis is not None else 2 if y.dtype == np.int16 else 1
    return w.emit("QUANTIZE", [x], outputs, version=version)


@exporter(Dequantize)
def _dequantize(w: Writer, _: Dequantize, outputs: Infos, x: Slot) -> Results:
    (y,) = outputs
    if is_float(x.dtype):
        return w.cast(x, y.dtype)
    require(
        y.dtype.itemsize <= FLOAT32.itemsize, f"LiteRT does not decode to {y.dtype}"
    )
    if x.dtype == np.int16:
        require_plain_codes(x.info)
    version = 1 if x.info.axis is None else 5
    return w.cast(w.emit("DEQUANTIZE", [x], [real(y)], version=version)[0], y.dtype)


@exporter(Cast, Reinterpret)
def _cast(w: Writer, _: Cast, outputs: Infos, x: Slot) -> Results:
    (y,), versions = outputs, KERNELS["CAST"].versions
    if x.dtype == y.dtype and not (x.info.quantized or y.quantized):
        return x
    require(y.dtype.name in versions, f"LiteRT's CAST does not give {y.dtype}")
    return w.emit("CAST", [x], outputs, version=versions[y.dtype.name])


@exporter(BitCast)
def _bitcast(w: Writer, _: BitCast, outputs: Infos, x: Slot) -> Results:
    return w.emit("BITCAST", [x], outputs)


@exporter(FakeQuantization)
def _fake(w: Writer, layer: FakeQuantization, outputs: Infos, x: Slot) -> Results:
    require(not layer.codes, "LiteRT's FAKE_QUANT gives real values, not codes")
    return w.emit(
        "FAKE_QUANT",
        [x],
        outputs,
        min=layer.lower,
        max=layer.upper,
        num_bits=layer.bits,
    )


def signed(info: TensorInfo) -> TensorInfo:
    """Describe the int8 codes that stand for the same values as uint8 ones."""
    if info.dtype != np.uint8:
        return info
    points = np.subtract(info.zero_point, 128, dtype=INT32)
    return replace(info, dtype=np.dtype(np.int8), zero_point=points)  # type: ignore[arg-type]


def as_bytes(w: Writer, x: Slot, like: TensorInfo) -> Slot:
    """Go between uint8 codes and their `signed` form, or back to where they were."""
    if x.dtype == like.dtype:
        return x
    if x not in w.shifted:
        y = w.add(Quantize(), x, like=like)
        w.shifted[y] = x
        return y
    return w.shifted[x]
