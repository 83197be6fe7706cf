"""Splitting and showing the text that users' files hold."""

from __future__ import annotations

import csv
import difflib
from collections.abc import Iterable, Sequence


def cells_of(line: str, delimiter: str, /) -> list[str]:
    """Split a line as a spreadsheet would."""
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def printable(text: object, /) -> str:
    """Escape what would steer a terminal or break a line, as Python's strings do."""
    if (text := str(text)).isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: str, most: int = 48, /) -> str:
    """Leave out the middle of a text of more than ``most`` characters."""
    half = (most - 3) // 2
    return text if len(text) <= most else f"{text[:half]}...{text[-half:]}"


def suggestion(word: str, known: Iterable[object], /) -> str:
    """End a complaint about a word with the known one that is nearest, if any is."""
    close = difflib.get_close_matches(word, [k for k in known if isinstance(k, str)], 1)
    return f"; did you mean {close[0]!r}?" if close else ""


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Lay out lines in columns. One whose heading starts with ``>`` is set right."""
    titles = [heading.removeprefix(">") for heading in headings]
    cells = [titles, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pads = [str.rjust if h.startswith(">") else str.ljust for h in headings]
    return [
        "  ".join(
            pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]
