"""Arrays as C and as Verilog's ``$readmemh`` read them, in row-major order."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from opsapi.arrays import BOOL, FLOAT32, FLOAT64, INT32, Array, is_float
from opsapi.quant import TensorInfo

if TYPE_CHECKING:
    from opsapi.network.recording.archive import Archive

_PER_LINE = 16


def hex_lines(array: Array) -> bytes:
    """Give a word for each value: its bits, so two's complement or IEEE 754."""
    width = array.dtype.itemsize
    words = np.ravel(array).view(f"u{width}").astype(f">u{width}").tobytes()
    heading = f"// {array.size} words of {8 * width} bits: {array.dtype}{array.shape}"
    return "\n".join([heading, words.hex("\n", width), ""]).encode("ascii")


def c_header(archive: Archive, prefix: str) -> Iterator[str]:
    manifest, guard = archive.manifest, f"{prefix.upper()}_H_"
    yield _comment({key: manifest[key] for key in ("model", "backend", "arithmetic")})
    yield f"#ifndef {guard}\n#define {guard}\n\n"
    yield "#include <math.h>\n#include <stdint.h>\n"
    for name, array in archive.arrays.items():
        entry = manifest["arrays"][name]
        yield "\n" + "".join(map(_comment, entry.get("names", ())))
        yield from _tensor(f"{prefix}_{name}", array, archive.infos[name])
    for layer in manifest["layers"]:
        yield from _layer(layer, archive, prefix)
    yield f"\n#endif /* {guard} */\n"


def _tensor(name: str, array: Array, info: TensorInfo) -> Iterator[str]:
    # An id has no capitals, so none is spelled as one of these.
    yield f"#define {name}_SIZE {array.size}\n#define {name}_RANK {array.ndim}\n"
    yield from _array(f"{name}_SHAPE", np.array(array.shape, INT32))
    if info.quantized:
        scales = np.array(info.scale, FLOAT32)
        points = np.array(info.zero_point, info.coding().zero_point.dtype)
        yield from _array(f"{name}_SCALES", scales)
        yield from _array(f"{name}_ZERO_POINTS", np.broadcast_to(points, scales.shape))
    if info.axis is not None:
        yield f"#define {name}_AXIS {info.axis}\n"
    yield from _array(name, array)


def _layer(layer: Mapping[str, Any], archive: Archive, prefix: str) -> Iterator[str]:
    """Let a test bench reach a layer's tensors by their roles."""
    name = f"{prefix}_layer{layer['position']}"
    yield "\n" + _comment([layer["kind"], layer["name"]])
    for role in ("input", "output"):
        for k, target in enumerate(layer[f"{role}s"]):
            if target is not None:
                alias = f"{name}_{role.upper()}{k}"
                for suffix in _suffixes(archive.infos[target]):
                    yield f"#define {alias}{suffix} {prefix}_{target}{suffix}\n"
    for side, end in zip(("MIN", "MAX"), layer["clamp"] or (), strict=False):
        if isinstance(end, int | float):
            yield f"#define {name}_CLAMP_{side} ({end!r})\n"


def _suffixes(info: TensorInfo) -> list[str]:
    quantization = ["_SCALES", "_ZERO_POINTS"] * info.quantized
    return [
        "",
        "_SIZE",
        "_RANK",
        "_SHAPE",
        *quantization,
        *["_AXIS"] * (info.axis is not None),
    ]


def _array(name: str, array: Array) -> Iterator[str]:
    kind, words = _literals(np.ravel(array))
    yield f"static const {kind} {name}[{max(len(words), 1)}] = {{\n"  # C has no [0].
    for start in range(0, max(len(words), 1), _PER_LINE):
        yield f"  {', '.join(words[start : start + _PER_LINE]) or 0},\n"
    yield "};\n"


def _literals(values: Array) -> tuple[str, list[str]]:
    """Return the C type, and the values. A float holds those of 16 bits exactly."""
    if is_float(values.dtype):
        kind, suffix = ("double", "") if values.dtype == FLOAT64 else ("float", "f")
        real = values if values.dtype == FLOAT64 else values.astype(FLOAT32)
        return kind, [_real(x, suffix) for x in real]
    values = values.astype(np.uint8) if values.dtype == BOOL else values
    spell: Any = {"int64": _signed_long, "uint64": "{}U".format}.get(
        values.dtype.name, str
    )
    return f"{values.dtype}_t", list(map(spell, values.tolist()))


def _real(x: Any, suffix: str) -> str:
    if math.isfinite(x):
        return f"{x!s}{suffix}"
    return "NAN" if math.isnan(x) else "-" * int(x < 0) + "INFINITY"


def _signed_long(x: int) -> str:
    return "INT64_MIN" if x == -(2**63) else str(x)


def _comment(value: Any) -> str:
    """Quote text as JSON, with nothing left that could end a comment or a line."""
    text = json.dumps(value).replace("*", r"\u002a").replace("?", r"\u003f")
    return f"/* {text} */\n"
