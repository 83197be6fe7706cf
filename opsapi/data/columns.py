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

_HEADING = re.compile(
    r"((display|class|label|category)[ _]?)?names?|labels?|class(es)?|categor(y|ies)",
    re.I,
)
_TITLE = re.compile(r":$|(?<![a-z])(labels|classes|categories|names)(?![a-z])", re.I)
_FIGURE = re.compile(r"([-+]?[\d.,:/-]*\d ?%?)?")
_WORDNET = re.compile(r"n\d{8}")
_MOST_TITLES = 3


def name_column(path: PathLike, lines: Lines, /) -> Lines:
    """Leave out titles, a heading, and all columns but the name and its number."""
    for separator in "\t;,":
        if names := _from_table(path, lines, separator):
            return names
    return _untitled(lines)


def unquoted(cell: str, /) -> str:
    """Take the quotes from around a whole cell, and leave any others."""
    return cells_of(cell, ",")[0] if re.fullmatch(r'"([^"]|"")+"', cell) else cell


def _from_table(path: PathLike, lines: Lines, separator: str) -> Lines | None:
    rows = {number: cells_of(line, separator) for number, line in lines.items()}
    top = next((n for n in [*rows][:_MOST_TITLES] if len(rows[n]) > 1), None)
    if top is None:
        return None
    body = {number: row for number, row in rows.items() if number >= top}
    if heading := rows[top] if _is_heading(*body.values()) else []:
        del body[top]
        body = {n: _fitted(row, len(heading), separator) for n, row in body.items()}
    elif (
        len(body) == 1
        or len(set(map(len, body.values()))) > 1
        or (separator == "," and any(map(_has_synonyms, lines.values())))
    ):
        return None
    columns = list(zip_longest(*body.values(), fillvalue=""))
    names = _chosen(path, heading, columns)
    return dict(zip(body, names, strict=True)) if names else None


def _untitled(lines: Lines) -> Lines:
    """Leave out the lines at the top that speak of the list, and are not in it."""
    numbers, start = list(lines), 0
    for k, number in enumerate(numbers[:-1][:_MOST_TITLES]):
        line = unquoted(lines[number])
        may_be = k == start or number - 1 not in lines  # It may follow another's gap.
        if may_be and (_HEADING.fullmatch(line) or _TITLE.search(line)):
            start = k + 1
    return {number: lines[number] for number in numbers[start:]}


def _has_synonyms(line: str) -> bool:
    """A spreadsheet puts no space after a comma, and "tench, Tinca tinca" does."""
    return ", " in re.sub(r'"[^"]*"', "", line)


def _fitted(row: list[str], width: int, separator: str) -> list[str]:
    """Put what runs past the heading back into the last cell."""
    return [*row[: width - 1], f"{separator} ".join(row[width - 1 :])]


def _is_heading(row: Sequence[str], *below: Sequence[str]) -> bool:
    """Tell by its words, or because the classes' numbers stand under one of them."""
    if any(map(str.isdecimal, row)):
        return False
    columns = zip(*below, strict=False)
    numbered = (all(map(str.isdecimal, cells)) and "1" in cells for cells in columns)
    over_numbers = any(
        found and not _FIGURE.fullmatch(title)
        for title, found in zip(row, numbered, strict=False)
    )
    return over_numbers or any(map(_HEADING.fullmatch, row))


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
