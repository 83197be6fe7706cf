"""The instructions that multiply, and those that bring each lane its terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsapi.compiler import llvm
from opsapi.compiler.cpu.vectors import VectorUnit
from opsapi.compiler.emit.builder import Builder, Value
from opsapi.compiler.index import power_of_two_up_to
from opsapi.compiler.schedule.products import FLOATS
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
        if unit.x86 and llvm.VERSION < (22,):  # These took whole lanes then.
            x, y = (b.convert("bitcast", v, "i32", lanes) for v in (left, right))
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
    """Interleave 1, 2 or 4 registers within each 16 bytes, as all processors can."""
    if len(rows) == 1:
        return list(rows)
    half, count = len(rows) // 2, rows[0].lanes
    block = 16 * 8 // int(rows[0].element[1:])
    sides = np.arange(count).reshape(-1, 2, block // 2 // half, half).swapaxes(0, 1)
    picks = [np.stack([side, side + count], -2).ravel().tolist() for side in sides]
    pairs = zip(interleaved(b, rows[:half]), interleaved(b, rows[half:]), strict=True)
    return [b.shuffle(x, each, y) for x, y in pairs for each in picks]


class Windows:
    """Puts any elements in a register, by permutes of two whole registers each.

    A window that slides finds most of its elements in a register made before.
    """

    def __init__(self, b: Builder, read: Callable[[int, int], Value]) -> None:
        self._b, self._read = b, read
        self._made: dict[bytes, Value] = {}
        self._holding: dict[bytes, tuple[Value, dict[int, int]]] = {}

    def assembled(self, wanted: Any) -> Value:
        """Return the elements at ``wanted[lane, term]``."""
        if (key := wanted.tobytes()) in self._made:
            return self._made[key]
        flat = wanted.ravel()
        earlier, windows = [], _covering(flat, np.ones(len(flat), bool))
        if len(windows) > 2 and (found := self._holding.get(wanted[:, 0].tobytes())):
            picks = np.array([found[1].get(offset, -1) for offset in flat.tolist()])
            if len(rest := _covering(flat, picks < 0)) + 1 < len(windows):
                earlier, windows = [(found[0], picks)], rest
        read = [(self._window(start, picks), picks) for start, picks in windows]
        self._made[key] = result = self._merged([*earlier, *read])
        places = {offset: k for k, offset in enumerate(flat.tolist())}
        self._holding |= {term.tobytes(): (result, places) for term in wanted.T[1:]}
        return result

    def _window(self, start: int, picks: Any) -> Value:
        width = max(power_of_two_up_to(2 * int(picks.max()) + 1), len(picks) // 4)
        lanes = [k if k < width else -1 for k in range(len(picks))]
        return self._b.shuffle(self._read(start, width), lanes)

    def _merged(self, sources: Sequence[tuple[Value, Any]]) -> Value:
        (result, picks), *others = sources
        for source, its in others or [(result, -np.ones_like(picks))]:
            picks = np.where(its < 0, picks, its + len(its))
            defined = np.where(picks < 0, picks.max(), picks)
            result = self._b.shuffle(result, defined.tolist(), source)
            picks = np.where(picks < 0, -1, np.arange(len(picks)))
        return result


def _covering(offsets: Any, needed: Any) -> list[tuple[int, Any]]:
    """Return the start of each register's worth to read, and what to pick from it."""
    windows = []
    while needed.any():
        start = int(offsets[needed].min())
        near = needed & (offsets < start + len(offsets))
        windows.append((start, np.where(near, offsets - start, -1)))
        needed = needed & ~near
    return windows
