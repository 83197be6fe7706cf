"""From the numbers in a dump to the values of a tensor."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

import numpy as np

from opsapi.analysis.diagnosis.dumps.rows import Block
from opsapi.arrays import Array, DType, is_float
from opsapi.data.slots import dimensions
from opsapi.errors import ArgumentError, ArgumentTypeError
from opsapi.quant import TensorInfo

_BARE_HEX = re.compile(r"[\da-f]*[a-df][\da-f]*|e[\de]*|\d[\de]*e", re.IGNORECASE)
_MEMORY_REMARK = re.compile(r"// (?:0x[\da-f]+|\d+ words of .*)\n")
_OFF_THE_GRID = 0.25
"""How many steps a real value may be from a code, and still stand for it."""


class Reading(NamedTuple):
    """The first values of a tensor, in a flat array."""

    values: Array
    how: str = ""
    """What was assumed, if anything."""
    rounding: Array = None
    """How far printing may have moved each float."""


def of_bytes(data: bytes, info: TensorInfo) -> Reading:
    """Read little-endian values of the tensor's own type."""
    if len(data) % info.dtype.itemsize:
        raise ArgumentError(f"{len(data)} bytes are no whole number of {info.dtype}")
    return Reading(np.frombuffer(data, np.uint8 if info.dtype == bool else info.dtype))


def of_array(x: Array, info: TensorInfo) -> Reading:
    if not (x.dtype.kind in "biu" or is_float(x.dtype)):
        raise ArgumentTypeError(f"expected numbers but got {x.dtype}")
    given, shape = ([n for n in s if n != 1] for s in (x.shape, info.shape))
    leading = given[1:] == shape[len(shape) - len(given[1:]) :]
    if x.size < math.prod(shape) and not leading:
        raise ArgumentError(
            f"shape {dimensions(x.shape)} is neither the tensor's "
            f"{dimensions(info.shape)} nor its first values; give those as a flat array"
        )
    return _as_stored(Reading(x.ravel()), info)


def of_memory(text: str, dtype: DType) -> Array | None:
    """Read at once a text that has one whole hex word on each line, and nothing else.

    That is what ``$writememh`` writes, and may be many millions of lines.
    """
    lines, size = _MEMORY_REMARK.sub("", text).rstrip("\n") + "\n", dtype.itemsize
    count, rest = divmod(len(lines), 2 * size + 1)
    try:
        data = bytes.fromhex(lines)
    except ValueError:
        return None
    aligned = lines[2 * size :: 2 * size + 1] == "\n" * count
    if rest or not aligned or len(data) != count * size:
        return None
    words = np.frombuffer(data, f">u{size}").astype(f"u{size}")
    return words if dtype.kind == "b" else words.view(dtype)


def of_text(block: Block, info: TensorInfo, expected: Array, in_hex: bool) -> Reading:
    """Read printed numbers. Of several readings, take the one nearest to ``expected``.

    ``in_hex`` says that the file has hex digits with no 0x elsewhere.
    """
    words = block.words
    widths = set(map(len, words))
    padded = len(widths) == 1 and min(widths) % 2 == 0
    is_hex = block.hex or (in_hex and padded and words[0][0] != "-")
    decimal = None if is_hex else _decimal(words, info)
    readings = (
        list(_hexadecimal(words, info)) if in_hex or padded or not decimal else []
    )
    if decimal and readings:
        readings = [r._replace(how=r.how or "hex") for r in readings]
        position = len(readings) if in_hex else 0
        readings.insert(position, decimal._replace(how="decimal" * in_hex))
    if not readings and not decimal:
        raise ArgumentError(_unreadable(block, info))
    fitting = [r for r in readings if r.values.size <= expected.size] or readings
    best = max(fitting, key=lambda r: _agreement(r, expected), default=decimal)
    return _as_stored(best, info)  # type: ignore[arg-type]


def has_bare_hex(block: Block) -> bool:
    return any(map(_BARE_HEX.fullmatch, block.words[:256]))


def _agreement(reading: Reading, expected: Array) -> float:
    count = min(reading.values.size, expected.size)
    with np.errstate(all="ignore"):
        ours, theirs = (
            np.asarray(x.ravel()[:count], np.float64)
            for x in (expected, reading.values)
        )
        return float(np.mean(np.isclose(ours, theirs, rtol=1e-4))) if count else 0.0


def _decimal(words: list[str], info: TensorInfo) -> Reading | None:
    if not is_float(info.dtype):
        with suppress(ValueError, OverflowError):
            return Reading(np.array(words, np.int64))
    plain = [word.rstrip("uUlL") for word in words]
    plain = [word.rstrip("fF") if "." in word else word for word in plain]
    try:
        values = np.array(plain, np.float64)
        return Reading(values, rounding=_rounding(plain, values))
    except (ValueError, InvalidOperation):
        return None


def _rounding(words: list[str], values: Array) -> Array:
    """Bound the error of printing a fixed count of decimals, or of digits."""
    sample = [Decimal(word).as_tuple() for word in words[:4096]]
    finite = [
        (len(d.digits), d.exponent) for d in sample if isinstance(d.exponent, int)
    ]
    digits = max((count for count, _ in finite), default=1)
    last = min((min(exponent, 0) for _, exponent in finite), default=0)
    sizes = np.nan_to_num(np.abs(values), posinf=0)
    return (
        np.maximum(10.0 ** max(last, -300), sizes * 10.0 ** max(1 - digits, -300)) / 2
    )


def _hexadecimal(words: list[str], info: TensorInfo) -> Iterator[Reading]:
    """Yield each way in which these could be the tensor's values in hex."""
    text = " ".join(words).lower()
    if "0x" in text:
        if re.search(r"(?<!\S)(?!0x|0\b)\S", text):
            return
        text = re.sub("[ul]+", "", text.replace("0x", ""))
    if not re.fullmatch(r"[\da-f ]+", text):
        return
    digits, width = text.split(), 2 * info.dtype.itemsize
    widths = set(map(len, digits))
    if not any(n % 2 for n in widths) and max(widths) != width:
        yield from _bytes(digits, info)
    if max(widths) <= 16 and (values := _words(digits, info.dtype)) is not None:
        yield Reading(values)
    if widths == {width} and width > 2:
        yield from _bytes(digits, info)


def _bytes(digits: list[str], info: TensorInfo) -> Iterator[Reading]:
    """Read words that are not one value each."""
    words = [bytes.fromhex(word) for word in digits]
    with suppress(ArgumentError):
        if max(map(len, words)) == 1:
            yield of_bytes(b"".join(words), info)
            return
        yield of_bytes(b"".join(words), info)._replace(how="hex bytes in order")
        backwards = b"".join(word[::-1] for word in words)
        yield of_bytes(backwards, info)._replace(how="hex words, lowest byte first")


def _words(digits: list[str], dtype: DType) -> Array | None:
    """Read a value from each word, whose sign printf may have extended."""
    bits = 8 * dtype.itemsize
    numbers = {word: int(word, 16) for word in set(digits)}
    values = np.fromiter(map(numbers.get, digits), np.uint64)
    if bits < 64:
        fill = [(2**wide - 1) >> (bits - 1) for wide in (16, 32, 64) if wide > bits]
        if not np.all(np.isin(values >> np.uint64(bits - 1), [0, 1, *fill])):
            return None
    narrow = values.astype(f"u{dtype.itemsize}")
    return narrow if dtype.kind == "b" else narrow.view(dtype)


def _unreadable(block: Block, info: TensorInfo) -> str:
    words = block.words
    odd = (k for k, word in enumerate(words) if not _decimal([word], info))
    position = next(odd, 0)
    return (
        f"line {block.line_of(position)}: {words[position][:40]!r} is no decimal "
        f"number, and these are not all {info.dtype} values in hex"
    )


def _as_stored(reading: Reading, info: TensorInfo) -> Reading:
    """Turn floats into the codes that they are, or that they stand for."""
    values = reading.values
    if is_float(info.dtype) or not is_float(values.dtype):
        return reading
    values = values.astype(np.float64)
    if not np.all(np.abs(values) < 2.0**63):
        raise ArgumentError(
            f"it has NaN or a huge number, which {info.dtype} cannot be"
        )
    if np.all(values == np.floor(values)):
        return Reading(values.astype(np.int64), reading.how)
    if not info.quantized or info.axis is not None:
        raise ArgumentError(f"the tensor holds {info.dtype}, but these have fractions")
    coding = info.coding()
    steps = values / coding.scale
    coarse = reading.rounding is not None and np.any(
        2 * reading.rounding > coding.scale
    )
    if coarse or np.any(np.abs(steps - np.rint(steps)) > _OFF_THE_GRID):
        raise ArgumentError(
            f"these real values are not multiples of the tensor's scale, "
            f"{coding.scale:g}, or have too few digits to tell; dump its integers"
        )
    codes = np.rint(steps).astype(np.int64) + coding.zero_point
    return Reading(codes, "real values, quantized again")
