"""Finding the names, and their numbers, in a label list that is a table."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import zip_longest

from opsapi.errors import ArgumentError
from opsapi.files import PathLike
from opsapi.text import cells_of

Lines = dict[int, str]
Column = Sequence[str]

_HEADING = re.compile(r"((display|class|label)[ _]?)?names?|labels?|class(es)?", re.I)
_FIGURE = re.compile(r"([-+]?[\d.,:/-]*\d ?%?)?")
_WORDNET = re.compile(r"n\d{8}")
_MOST_TITLES = 3


def name_column(path: PathLike, lines: Lines, /) -> Lines:
    """Leave out titles, a heading, and all columns but the name and its number."""
    for separator in "\t;,":
        rows = {number: cells_of(line, separator) for number, line in lines.items()}
        top = next((n for n in [*rows][:_MOST_TITLES] if len(rows[n]) > 1), None)
        if top is None:
            continue
        heading = rows[top] if _is_heading(rows[top]) else []
        if not heading and separator == "," and any(map(_has_synonyms, lines.values())):
            continue
        body = {
            number: _fitted(row, len(heading) or len(row), separator)
            for number, row in rows.items()
            if number >= top + bool(heading)
        }
        widths = {len(row) for row in body.values()}
        if body and (heading or (len(widths) == 1 and len(body) > 1)):
            columns = list(zip_longest(*body.values(), fillvalue=""))
            if chosen := _chosen(path, heading, columns):
                titles = {n: lines[n] for n in rows if n < top and not heading}
                return titles | dict(zip(body, chosen, strict=True))
    first, *others = lines
    titled = _HEADING.fullmatch(lines[first]) or lines[first].endswith(":")
    return {n: lines[n] for n in others} if titled and others else lines


def _has_synonyms(line: str) -> bool:
    """A spreadsheet puts no space after a comma, and "tench, Tinca tinca" does."""
    return ", " in re.sub(r'"[^"]*"', "", line)


def _fitted(row: list[str], width: int, separator: str) -> list[str]:
    """Put what runs past the heading back into the last cell."""
    return [*row[: width - 1], f"{separator} ".join(row[width - 1 :])]


def _is_heading(row: Sequence[str]) -> bool:
    return any(map(_HEADING.fullmatch, row)) and not any(map(str.isdecimal, row))


def _chosen(path: PathLike, heading: Column, columns: Sequence[Column]) -> Column:
    """Give each row as its name, after its number if it has one."""
    texts = [k for k, cells in enumerate(columns) if not _all(_FIGURE, cells)]
    named = [k for k in texts if k < len(heading) and _HEADING.fullmatch(heading[k])]
    named.sort(key=lambda k: "name" not in heading[k].lower())
    others = [k for k in texts if not _all(_WORDNET, columns[k])]
    if len(others) > 1 and not named:
        raise ArgumentError(
            f"{path} has {len(others)} columns of text; put the heading 'name' above "
            "the one that has the classes"
        )
    if not (found := named or others):
        return []
    if "" in columns[found[0]]:
        raise ArgumentError(f"{path} has a row with no name")
    ids = [columns[k] for k in texts if k not in others]
    numbers = [cells for cells in columns if _are_numbers(cells, cells is columns[0])]
    parts = zip(*numbers[:1], *ids[:1], columns[found[0]], strict=True)
    return list(map(" ".join, parts))


def _are_numbers(cells: Column, first: bool) -> bool:
    """Tell the numbers of classes from other figures, such as counts."""
    if not _all(re.compile(r"\d{1,7}(\.0+)?"), cells):
        return False
    numbers = {int(float(cell)) for cell in cells}
    distinct = len(numbers) == len(cells)
    return first or (distinct and (0 in numbers or max(numbers) == len(cells)))


def _all(pattern: re.Pattern[str], cells: Column) -> bool:
    return all(map(pattern.fullmatch, cells))
