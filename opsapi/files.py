"""Reading and writing users' files."""

from __future__ import annotations

import codecs
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO, TypeAlias

from opsapi.errors import (
    ArgumentError,
    ArgumentTypeError,
    FileError,
    MissingFileError,
    OpsapiError,
)
from opsapi.text import shortened

PathLike: TypeAlias = str | os.PathLike[str]

NPY_DAMAGE = (
    *(ValueError, TypeError, LookupError, SyntaxError, TokenError, EOFError),
    *(OverflowError, RuntimeError, MemoryError),
)
"""What NumPy raises for a damaged ``.npy``, whose header it parses as Python."""


def as_path(path: PathLike, /) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"expected a path but got {type(path).__name__}")
    if "\0" in (text := os.fsdecode(path)) or not text:
        raise ArgumentError(f"{shortened(text)!r} is no path")
    return Path(text)


@contextmanager
def file_errors() -> Iterator[None]:
    """Raise what the system says of a file as a `FileError`. It also decorates."""
    try:
        yield
    except OSError as error:
        if isinstance(error, OpsapiError) or error.errno is None:
            raise
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(error.errno, error.strerror, error.filename) from error


@contextmanager
def replacing(path: PathLike, /) -> Iterator[BinaryIO]:
    """Give a file that takes the place of ``path`` only once it is complete.

    A link is followed. A device or a pipe, which cannot be replaced, is written to.
    """
    special = os.path.exists(as_path(path)) and not os.path.isfile(path)
    with file_errors(), open(path, "wb") if special else _drafting(path) as file:
        yield file


@contextmanager
def _drafting(path: PathLike) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".opsapi-{secrets.token_hex(8)}.part")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def read_text(path: PathLike, /, *, noisy: bool = False) -> str:
    """Read UTF-8, or UTF-16 with its byte order mark. Lines end in a line feed.

    In a ``noisy`` file, such as a serial port's log, other bytes become U+FFFD.
    """
    data = Path(path).read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode(
            "utf-16" if wide else "utf-8-sig", "replace" if noisy else "strict"
        )
    except UnicodeDecodeError:
        text = None
    if text is None or ("\0" in text and not noisy):
        raise ArgumentError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")
