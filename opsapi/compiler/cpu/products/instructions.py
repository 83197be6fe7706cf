"""The instructions that multiply, and those that bring each lane its terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsapi.compiler.cpu.products.finding import FLOATS
from opsapi.compiler.cpu.vectors import VectorUnit
from opsapi.compiler.emit.builder import Builder, Value
from opsapi.compiler.index import power_of_two_up_to
from opsapi.compiler.simplify.abilities import Multiplier

_PAIRS = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}


def multiply_add(
    b: Builder,
    unit: VectorUnit,
    multiplier: Multiplier,
    total: Value,
    left: Value,
    right: Value,
) -> Value:
    """Add to each lane the products of the terms that it has in two registers."""
    if multiplier == FLOATS:
        return b.intrinsic("fmuladd", left, right, total)
    element, lanes = f"i{8 * multiplier.left.itemsize}", total.lanes
    x, y = (
        b.convert("bitcast", v, element, lanes * multiplier.group)
        for v in (left, right)
    )
    if name := dict(unit.dots).get(multiplier):
        return b.call(name, "i32", lanes, total, x, y)
    if unit.x86:
        pairs = b.call(f"llvm.x86.{_PAIRS[unit.bytes]}", "i32", lanes, x, y)
    else:
        terms = b.binary("mul", *(b.convert("sext", v, "i32") for v in (x, y)))
        pairs = b.binary(
            "add", *(b.shuffle(terms, range(k, 2 * lanes, 2)) for k in (0, 1))
        )
    return b.binary("add", total, pairs)


def interleaved_order(lanes: int, count: int) -> Any:
    """Return the elements that `interleaved` leaves in the lanes of each register."""
    return (
        np.arange(lanes * count).reshape(-1, count, 4).swapaxes(0, 1).reshape(count, -1)
    )


def interleaved(b: Builder, rows: Sequence[Value]) -> list[Value]:
    """Interleave 1, 2 or 4 registers, within each 16 bytes, as all processors can."""
    if len(rows) == 1:
        return list(rows)
    half = len(rows) // 2
    size = rows[0].lanes
    lanes = np.arange(size).reshape(-1, 2, 4 * len(rows) // 2 // half, half)
    picks = [
        np.stack([part, part + size], -2).ravel().tolist()
        for part in lanes.swapaxes(0, 1)
    ]
    if half == 1:
        return [b.shuffle(rows[0], each, rows[1]) for each in picks]
    bytewise = np.arange(size).reshape(-1, 2, 8).swapaxes(0, 1)
    pairs = [
        [
            b.shuffle(x, np.stack([part, part + size], -1).ravel().tolist(), y)
            for x, y in (rows[:2], rows[2:])
        ]
        for part in bytewise
    ]
    return [b.shuffle(x, each, y) for x, y in pairs for each in picks]


def assembled(
    b: Builder,
    wanted: Any,
    read: Callable[[int, int], Value],
    built: dict[bytes, tuple[Value, Any]],
    itemsize: int,
) -> Value:
    """Put the elements at ``wanted[lane, term]`` in one register, by whole permutes.

    A window that slides finds most of them in a register that was ``built`` before.
    """
    flat, key = wanted.ravel(), wanted[:, 0].tobytes()
    # Padding repeats the last term. Any value will do there.
    needed = np.diff(wanted, axis=1, prepend=-1 << 40).ravel() != 0
    if (whole := built.get(wanted.tobytes())) is not None:
        return whole[0]

    def windows(missing: Any) -> list[tuple[Value | tuple[int, int], Any]]:
        found: list[Any] = []
        left = np.unique(flat[missing])
        while left.size:
            start, inside = int(left[0]), left < left[0] + flat.size
            width = power_of_two_up_to(
                2 * max(int(left[inside][-1]) - start + 1, 16 // itemsize) - 1
            )
            near = missing & (flat >= start) & (flat < start + width)
            found.append(((start, width), np.where(near, flat - start, -1)))
            left = left[~inside]
        return found

    sources = windows(needed)
    if len(sources) > 2 and key in built:
        earlier, holds = built[key]
        places = {offset: k for k, offset in enumerate(holds.tolist())}
        picks = np.array([places.get(offset, -1) for offset in flat.tolist()])
        sources = min(
            sources, [(earlier, picks), *windows(needed & (picks < 0))], key=len
        )
    result, picks = None, np.full(flat.size, -1)
    for source, places_in in sources:
        if not isinstance(source, Value):
            part = read(*source)
            source = b.shuffle(
                part, [k if k < part.lanes else -1 for k in range(flat.size)]
            )
        if result is None and len(sources) > 1:
            result, picks = source, places_in
            continue
        picks = np.where(
            places_in < 0, picks, places_in + flat.size * (result is not None)
        )
        defined = np.where(picks < 0, picks.max(), picks).tolist()
        result = (
            b.shuffle(result, defined, source) if result else b.shuffle(source, defined)
        )
        picks = np.where(picks < 0, -1, np.arange(flat.size))
    assert result is not None
    holds = np.where(needed, flat, -1 << 40)
    for terms in (wanted, *wanted.T[1:]):
        built[terms.tobytes()] = result, holds
    return result
