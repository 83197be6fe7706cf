"""Replacing a folder of files, so that an interruption loses nothing."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from opsapi.errors import ArgumentError
from opsapi.files import PathLike, as_path, file_errors


@contextmanager
def replacing_folder(
    path: PathLike, owned: Callable[[Path], set[str]]
) -> Iterator[Path]:
    """Give a folder that takes the place of ``path`` only once it is complete.

    ``owned`` names the files of a folder there that may go, or raises. Others stay.
    """
    with file_errors():
        yield from _replacing(Path(os.path.realpath(as_path(path))), path, owned)


def _replacing(
    target: Path, path: PathLike, owned: Callable[[Path], set[str]]
) -> Iterator[Path]:
    _check(target, path)
    present = set(os.listdir(target)) if target.exists() else set()
    others = present - owned(target) if present else set()
    token = secrets.token_hex(4)
    draft, previous = (
        target.with_name(f"{target.name}.{role}-{token}")
        for role in ("part", "previous")
    )
    try:
        draft.mkdir()
        yield draft
        if clashes := others.intersection(os.listdir(draft)):
            raise ArgumentError(f"{target / min(clashes)} is in the way; move it")
        for file in draft.iterdir():
            with open(file, "rb") as written:
                os.fsync(written.fileno())
        _swap(draft, target, previous)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    if previous.exists():
        for name in os.listdir(previous):
            if name in present - others:
                (previous / name).unlink()
            else:
                (previous / name).rename(target / name)
        previous.rmdir()


def _check(target: Path, path: PathLike) -> None:
    if not target.parent.is_dir():
        raise ArgumentError(f"there is no folder {Path(path).parent} to write into")
    if target.exists() and not target.is_dir():
        raise ArgumentError(f"{path} is a file; name a folder")
    if Path.cwd().is_relative_to(target) or target.is_mount():
        raise ArgumentError(
            f"{path} is in use and cannot be replaced; name a folder in it"
        )


def _swap(draft: Path, target: Path, previous: Path) -> None:
    try:
        if target.exists():
            shutil.copymode(target, draft)
            target.rename(previous)
        draft.rename(target)
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
