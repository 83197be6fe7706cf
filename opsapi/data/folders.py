"""Data sets that are folders of files, and the class of each file."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from opsapi.errors import ArgumentError

NO_CLASS = -(2**63)
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")


class Listing(NamedTuple):
    files: list[str]
    """Relative to the folder."""
    truth: list[int] | None
    classes: int | None
    """How many classes there are. Bare numbers do not tell."""
    words: str


def listing(folder: Path, labels: Sequence[str] | None) -> Listing:
    """List the files, each in the class of the subfolder that it is under."""
    entries = _entries(folder)
    names = [entry.name for entry in entries if entry.is_dir()]
    if not names:
        return Listing([entry.name for entry in entries], None, None, "none")
    named = set(map(_key, labels or ()))
    if all(map(_is_number, names)) and not named.issuperset(names):
        numbers, classes, words = list(map(int, names)), None, "the subfolders' numbers"
    elif labels is not None:
        numbers = _by_name(names, labels)
        classes, words = len(labels), "the subfolders, found in the label list"
    else:
        numbers = list(range(len(names)))
        classes, words = len(names), "the subfolders, numbered in alphabetical order"
    # A file beside the subfolders has no class, and is reported as unreadable.
    found = [(entry.name, NO_CLASS) for entry in entries if not entry.is_dir()]
    for name, number in zip(names, numbers, strict=True):
        found += [(file, number) for file in _files(folder, name, ())]
    return Listing([f for f, _ in found], [n for _, n in found], classes, words)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted(
            (e for e in entries if e.name[0] != "." and e.name.lower() not in _CLUTTER),
            key=lambda entry: entry.name,
        )


def _files(root: Path, name: str, above: tuple[Path, ...]) -> Iterator[str]:
    if (real := (root / name).resolve()) in above:
        raise ArgumentError(f"{root / name} is a link to a folder that it is in")
    for entry in _entries(root / name):
        if entry.is_dir():
            yield from _files(root, f"{name}/{entry.name}", (*above, real))
        else:
            yield f"{name}/{entry.name}"


def _by_name(names: Sequence[str], labels: Sequence[str]) -> list[int]:
    """Find each name as a whole label, or else as one of a label's synonyms."""
    whole, parts = defaultdict(set), defaultdict(set)
    for number, label in enumerate(labels):
        whole[_key(label)].add(number)
        # "n01440764 tench, Tinca tinca" goes by each of those three.
        for part in re.sub(r"^(n\d{8})\s", r"\1,", label).split(","):
            parts[_key(part)].add(number)
    numbers: list[int] = []
    for name in names:
        found = whole.get(_key(name)) or parts.get(_key(name), set())
        if len(found) != 1:
            which = f"labels {sorted(found)}" if found else "no label"
            raise ArgumentError(
                f"the subfolder {name!r} matches {which}; name it after one label, or "
                "name every subfolder by its label's number, counted from 0"
            )
        numbers += found
    return numbers


def _key(name: str) -> str:
    composed = unicodedata.normalize("NFC", name)
    return " ".join(composed.casefold().replace("_", " ").split())


def _is_number(name: str) -> bool:
    return re.fullmatch(r"[0-9]{1,9}", name) is not None
