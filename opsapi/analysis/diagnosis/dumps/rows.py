"""Rows of printed numbers, and the runs of them that stand for one tensor."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from opsapi.errors import ArgumentError
from opsapi.text import cells_of

_NUMBER = (
    r"(?:[-+]?(?:0x[\da-f]++[ul]*+|[\da-f]++[ul]*+(?![-+.])|nan|inf"
    r"|(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?f?)|\.\.\.)"
)
_GAP = r"""[\s,;\[\]{}()"'|]"""
_NUMBERS = re.compile(rf"{_GAP}*+(?:{_NUMBER}(?:{_GAP}++|$))*+", re.I | re.ASCII)
_HOLE = re.compile(r"[,;] *[,;]")
_TO_SPACES = str.maketrans(dict.fromkeys(""",;[]{}()"'|""", " "))


def is_numbers(text: str) -> bool:
    """Tell whether a text has nothing but numbers, in decimal or hex, and gaps."""
    return bool(_NUMBERS.fullmatch(text))


def words_of(text: str) -> list[str]:
    return text.translate(_TO_SPACES).split()


def numbers_in(text: str) -> list[str]:
    """Split a row into numbers. Refuse one that has something else, or lacks one."""
    if not is_numbers(text):
        raise ArgumentError(f"{stray(text)!r} is not a number")
    return split(text)


def split(text: str) -> list[str]:
    """Split a row that `is_numbers`."""
    if "(" in text and (bracketed := re.search(r"\(\d+(?:[.,]\d+)?\)", text)):
        raise ArgumentError(f"write {bracketed[0]} with a minus sign, or without ()")
    if ("," in text or ";" in text) and _HOLE.search(text.rstrip(" \t,;")):
        raise ArgumentError("a value is missing before others")
    # A log may have millions of words, and few that differ.
    return list(map(sys.intern, words_of(_with_decimal_points(text))))


def stray(text: str) -> str:
    """Return the last word of a text that is no number, cut short."""
    return next((word for word in words_of(text)[::-1] if not is_numbers(word)), text)[
        :40
    ]


def with_decimal_point(cell: str) -> str:
    if re.fullmatch(r"-?[1-9]\d?,\d{3}", cell):
        raise ArgumentError(
            f"the comma in {cell!r} may mark decimals or thousands; save the numbers "
            "with neither"
        )
    return cell.replace(",", ".") if cell.count(",") == 1 else cell


def _with_decimal_points(text: str) -> str:
    """Rewrite the decimal commas of a row whose cells are set apart otherwise."""
    if "," not in text or "}" in text:
        return text
    delimiter = ";" if ";" in text.rstrip(";") else "\t" if "\t" in text else ","
    if (delimiter == "," and '"' not in text) or re.search(r",\s", text):
        return text
    return " ".join(map(with_decimal_point, cells_of(text, delimiter)))


def counts(words: Sequence[str]) -> bool:
    """Tell whether these count up from 0 or 1."""
    try:
        first = float(words[0])
        return first in (0, 1) and all(
            float(w) == first + k for k, w in enumerate(words)
        )
    except (ValueError, IndexError):
        return False


@dataclass
class Block:
    """The numbers that follow one label, as they were printed."""

    label: str
    line: int
    known: bool = False
    """Whether the label names a tensor."""
    hex: bool = False
    declared: bool = False
    """Whether it is an array in C."""
    rows: list[tuple[int, list[str]]] = field(default_factory=list)
    """Each with its line."""
    addresses: dict[int, str] = field(default_factory=dict)
    """What some rows said of their own place, by line."""

    @property
    def words(self) -> list[str]:
        """List the numbers, up to any ellipsis."""
        words = [word for _, row in self.rows for word in row]
        return words[: words.index("...")] if "..." in words else words

    def line_of(self, position: int) -> int:
        ends = accumulate(len(row) for _, row in self.rows)
        lines = zip(self.rows, ends, strict=True)
        return next(line for (line, _), end in lines if position < end)

    def drop_row_numbers(self) -> None:
        """Drop a first column that numbers the rows, and a row of such titles."""
        (_, first), *others = self.rows
        titled = bool(others) and len(others[0][1]) == len(first) + 1 and counts(first)
        rows = others if titled else self.rows
        widths = {len(row) for _, row in rows}
        table = (titled or len(rows) > 2) and len(widths) == 1 and min(widths) > 1
        if table and not self.addresses and counts([row[0] for _, row in rows]):
            self.rows = [(line, row[1:]) for line, row in rows]

    def check_addresses(self) -> None:
        """Refuse rows that are out of step: a lost one would shift the rest."""
        if not self.addresses:
            return
        in_memory = len(next(iter(self.addresses.values()))) >= 8
        units = (1, 2, 4, 8) if in_memory else (1, len(self.rows[0][1][0]) // 2 or 1)
        ways = ((base, unit) for base in (16, 10) for unit in units)
        line = 0
        for base, unit in ways:
            if not (failed := self._out_of_step(base, unit, in_memory)):
                return
            line = max(line, failed)
        raise ArgumentError(
            f"line {line}: the position {self.addresses[line]} does not follow from "
            "the lines before it; one may be lost. To name a tensor, write 'tensor N:'"
        )

    def _out_of_step(self, base: int, unit: int, anywhere: bool) -> int:
        """Return the first line whose address is off when read like this, or 0.

        The first address must be 0, unless it may be ``anywhere``.
        """
        origin, before = None if anywhere else 0, 0
        lengths = {line: len(row) for line, row in self.rows}
        for line in sorted(lengths.keys() | self.addresses.keys()):
            if line in self.addresses:
                try:
                    start = int(self.addresses[line], base) - unit * before
                except ValueError:
                    return line
                origin = start if origin is None else origin
                if start != origin:
                    return line
            before += lengths.get(line, 0)
        return 0
