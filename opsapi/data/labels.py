"""Lists of the names of classes, and lining them up with a model's scores."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path
from typing import Any

from opsapi.arrays import checks
from opsapi.data.columns import Lines, name_column, unquoted
from opsapi.errors import ArgumentError
from opsapi.files import PathLike, read_text
from opsapi.text import shortened

_NUMBER = r'"?(?P<number>\d{1,7})(?:\.0+)?"?'
_NUMBERED = (
    re.compile(rf"{_NUMBER}\s*[\s:,;]\s*(?P<name>\S.*)"),
    re.compile(rf"(?P<name>.*\S) *[\t,;]\s*{_NUMBER}"),
)
_REMARK = re.compile(r"sep=.?|#\s+\S.*")
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t])"(?:[^"]|"")*+$')
_LITERAL = re.compile(r"""\s*(?:\{\s*\d|[{[]\s*["']\w)""")


def read_labels(path: PathLike, /) -> list[str]:
    """Read the names of classes: one on each line, or a list or a dict of them.

    Lines may have their number (``0 cat``, ``0:cat``, ``0,cat``, ``cat,0``), and then
    come in any order, under a heading, or with gaps. A gap's name is empty.
    """
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
    is_json = Path(path).suffix.lower() == ".json"
    if not (is_json or _LITERAL.match(text)):
        return _from_lines(path, _lines(path, text))
    try:
        found = json.loads(text) if is_json else ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        kind = "JSON" if is_json else "a list or a dict, though it starts as one"
        raise ArgumentError(f"{path} is not {kind}: {error}") from None
    return _from_collection(path, found)


def _lines(path: PathLike, text: str) -> Lines:
    """Number the lines, without remarks at the top or a spreadsheet's padding."""
    lines: Lines = {}
    for number, line in enumerate(text.split("\n"), 1):
        line = line.strip().rstrip(",; \t")
        if line.count('"') % 2 and _OPEN_QUOTE.search(line):
            raise ArgumentError(
                f"{path}: line {number} opens a quotation and does not close it; keep "
                "each name on one line"
            )
        if lines or not _REMARK.fullmatch(line):
            lines[number] = line if line.strip('",; \t') else ""
    return lines


def _from_lines(path: PathLike, lines: Lines) -> list[str]:
    filled = {number: line for number, line in lines.items() if line}
    if not filled:
        raise ArgumentError(f"{path} holds no labels")
    names = name_column(path, filled)
    for pattern in _NUMBERED:
        if numbered := _numbered(path, names, pattern):
            return numbered
    titled = min(filled) not in names  # A title may have a gap under it.
    for number in range(min(names if titled else lines), max(names)):
        if not lines[number]:
            raise ArgumentError(
                f"{path}: line {number} is empty, and may or may not be a class; give "
                "it a name, or remove it and any title"
            )
    return list(map(unquoted, names.values()))


def _numbered(
    path: PathLike, lines: Lines, pattern: re.Pattern[str]
) -> list[str] | None:
    """Order the names by their numbers, if they have any. Lines above are titles."""
    matches = [(number, pattern.fullmatch(line)) for number, line in lines.items()]
    rows = list(dropwhile(lambda row: not row[1], matches))
    names = {int(m["number"]): unquoted(m["name"]) for _, m in rows if m}
    # In "0 fingers", "1 finger" and "2 fingers", the number is part of the name.
    if 2 * len(set(names.values())) <= len(lines):
        return None
    if 0 not in names:  # Likewise in "1 cent", "2 euros" and "50 dollars".
        counts = 1 in names and len(names) == len(rows) and max(names) < 2 * len(rows)
        return _listed(names)[1:] if counts else None
    seen: set[int] = set()
    for number, match in rows:
        if match is None or int(match["number"]) in seen:
            raise ArgumentError(
                f"{path}: line {number} needs a name and its own number"
            )
        seen.add(int(match["number"]))
    return _listed(names)


def _listed(names: dict[int, str]) -> list[str]:
    return [names.get(number, "") for number in range(max(names) + 1)]


def _from_collection(path: PathLike, found: Any) -> list[str]:
    if isinstance(found, dict):
        found = found.get("id2label", found)
    pairs = list(enumerate(found)) if isinstance(found, list) else []
    if isinstance(found, dict):
        pairs = list(found.items())
        if all(isinstance(number, int) for number in found.values()):
            pairs = [(number, name) for name, number in pairs]
    names = {}
    for number, name in pairs:
        words = name if isinstance(name, list) else [name]
        plain = all(isinstance(word, str | int) for word in words)
        if plain and re.fullmatch(r"\d{1,7}", str(number)):
            names[int(number)] = " ".join(map(str, words))
    if not names or len(names) < len(pairs):
        raise ArgumentError(
            f"{path} must hold a list of names, or a name for each number, or a number "
            "of its own for each name"
        )
    return _listed(names)


def described(labels: Sequence[str]) -> str:
    """Give a list's first and last names, among which a title would show."""
    return " to ".join(repr(shortened(k, 24)) for k in (*labels[:1], *labels[-1:]))


def checked_offset(count: int, classes: int, offset: int | None, source: str) -> int:
    """Return what takes one of ``count`` labels to the model's class.

    The shorter of the two lists must lie within the longer.
    """
    spare = classes - count
    if offset is None and spare:
        side = "the model's" if spare > 0 else "the list's"
        title = ", such as a title," * (spare < 0)
        raise ArgumentError(
            f"{source} has {count} classes but the model has {classes}; use "
            f"--label-offset {spare} if {side} extra ones{title} come first, or 0 if "
            "last"
        )
    offset = checks.integer("label_offset", offset or 0)
    if not min(spare, 0) <= offset <= max(spare, 0):
        raise ArgumentError(
            f"a label offset of {offset} does not line up the {count} classes of "
            f"{source} with the model's {classes}"
        )
    return offset


def class_names(
    labels: Sequence[str], classes: int, offset: int | None, source: str
) -> list[str]:
    """Name each of a model's classes; those that the list lacks have an empty name."""
    source = f"{source} ({described(labels)})"
    offset = checked_offset(len(labels), classes, offset, source)
    return [
        labels[k - offset] if 0 <= k - offset < len(labels) else ""
        for k in range(classes)
    ]
