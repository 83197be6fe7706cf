"""Lists of the names of classes, and lining them up with a model's scores."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path

from opsapi.arrays import checks
from opsapi.data.columns import name_column
from opsapi.errors import ArgumentError
from opsapi.files import PathLike, read_text
from opsapi.text import shortened

_NUMBER = r'"?(?P<number>\d{1,7})(?:\.0+)?"?'
_NUMBERED = (
    re.compile(rf"{_NUMBER}\s*[\s:,;]\s*(?P<name>\S.*)"),
    re.compile(rf"(?P<name>.*\S) *[\t,;]\s*{_NUMBER}"),
)
_REMARK = re.compile(r"sep=.?|#\s+\S.*")


def read_labels(path: PathLike, /) -> list[str]:
    """Read the names of classes: one on each line, or a JSON list or object.

    Lines may have their number (``0 cat``, ``0:cat``, ``0,cat``, ``cat,0``), and then
    come in any order, under a heading, or with gaps. A gap's name is empty.
    """
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
    if Path(path).suffix.lower() == ".json":
        return _from_json(path, text)
    # A spreadsheet pads short rows with separators.
    stripped = (line.strip().rstrip(",; \t") for line in text.split("\n"))
    rows = list(
        dropwhile(lambda row: _REMARK.fullmatch(row[1]), enumerate(stripped, 1))
    )
    filled = {number: line for number, line in rows if line}
    if not filled:
        raise ArgumentError(f"{path} holds no labels")
    top, filled = min(filled), name_column(path, filled)
    for pattern in _NUMBERED:
        if numbered := _numbered(path, filled, pattern):
            return numbered
    start = 1 if top in filled else min(filled)  # A title may have a gap under it.
    for number, line in rows:
        if not line and start <= number < max(filled):
            raise ArgumentError(
                f"{path}: line {number} is empty, and may or may not be a class; "
                "remove it, or give it a name"
            )
    return [_unquoted(line) for line in filled.values()]


def _numbered(
    path: PathLike, lines: dict[int, str], pattern: re.Pattern[str]
) -> list[str] | None:
    matches = [(number, pattern.fullmatch(line)) for number, line in lines.items()]
    rows = list(dropwhile(lambda row: not row[1], matches))
    names = {int(m["number"]): _unquoted(m["name"]) for _, m in rows if m}
    # In "0 fingers", "1 finger" and "2 fingers", the number is part of the name.
    if 2 * len(set(names.values())) <= len(lines):
        return None
    if 0 not in names:
        complete = max(names) == len(names) == len(lines)
        return _listed(names)[1:] if complete else None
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


def _unquoted(cell: str) -> str:
    if quoted := re.fullmatch(r'"((?:[^"]|"")*)"', cell):
        return quoted[1].replace('""', '"')
    return cell


def _from_json(path: PathLike, text: str) -> list[str]:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{path} is not JSON: {error}") from None
    if isinstance(found, list):
        found = {str(number): name for number, name in enumerate(found)}
    if isinstance(found, dict):
        found = found.get("id2label", found)
    if not (
        isinstance(found, dict)
        and found
        and all(re.fullmatch(r"\d{1,7}", key) for key in found)
    ):
        raise ArgumentError(f"{path} must hold a list of names, or names by number")
    return _listed(
        {
            int(key): " ".join(map(str, name)) if isinstance(name, list) else str(name)
            for key, name in found.items()
        }
    )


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
    ends = " to ".join(
        repr(shortened(name, 24)) for name in (*labels[:1], *labels[-1:])
    )
    offset = checked_offset(len(labels), classes, offset, f"{source} ({ends})")
    return [
        labels[k - offset] if 0 <= k - offset < len(labels) else ""
        for k in range(classes)
    ]
