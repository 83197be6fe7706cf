"""Lists of the names of classes, and lining them up with a model's scores."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path

from opsapi.arrays import checks
from opsapi.errors import ArgumentError
from opsapi.files import PathLike, read_text

_NUMBERED = re.compile(r'"?(\d{1,7})"?\s*[\s:,;]\s*(\S.*)')


def read_labels(path: PathLike, /) -> list[str]:
    """Read the names of classes: one on each line, or a JSON list or object.

    Lines may start with their number (``0 cat``, ``0:cat``, ``0,cat``), and then come
    in any order, under a heading, or with gaps. A gap's name is empty.
    """
    text = read_text(path)
    if Path(path).suffix.lower() == ".json":
        return _from_json(path, text)
    # A spreadsheet pads short rows with separators.
    lines = [line.strip().rstrip(",; \t") for line in text.split("\n")]
    while lines and not lines[-1]:
        lines.pop()
    if not lines:
        raise ArgumentError(f"{path} holds no labels")
    if numbered := _numbered([line for line in lines if line]):
        return numbered
    if "" in lines:
        raise ArgumentError(
            f"{path}: line {lines.index('') + 1} is empty, and may or may not be a "
            "class; remove it, or give it a name"
        )
    return [_unquoted(line) for line in lines]


def _numbered(lines: Sequence[str]) -> list[str] | None:
    matches = [_NUMBERED.fullmatch(line) for line in lines]
    rows = matches if matches[0] else matches[1:]
    names = {int(row[1]): _unquoted(row[2]) for row in rows if row}
    # In "0 fingers", "1 finger" and "2 fingers", the number is part of the name.
    if len(names) < len(rows) or 2 * len(set(names.values())) <= len(rows):
        return None
    if 0 in names:
        return _listed(names)
    complete = matches[0] and max(names) == len(names)
    return _listed(names)[1:] if complete else None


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
        raise ArgumentError(
            f"{source} has {count} classes but the model has {classes}; use "
            f"--label-offset {spare} if {side} extra ones come first, or 0 if last"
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
    offset = checked_offset(len(labels), classes, offset, source)
    return [
        labels[k - offset] if 0 <= k - offset < len(labels) else ""
        for k in range(classes)
    ]
