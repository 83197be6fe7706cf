"""Naming a model's functions for the kernel cache, without tracing them.

A name that two different functions shared would give wrong results. So it digests all
that they are made from, and what cannot be digested leaves them with none.
"""

from __future__ import annotations

import hashlib
import sys
import time
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from opsapi.network.source import Source
from opsapi.quant import Arithmetic

_IMPORTED = time.time()
_LIBRARIES = ("numpy", "array_api_compat")
_MARGIN = 2
"""Seconds by which a source file must be older than this import, to be what runs."""


class _Opaque(Exception):
    """A part holds something that its description would not capture."""


def identity_of(whole: str | None, *parts: Any) -> str | None:
    """Name a part of what ``whole`` names."""
    if whole is None:
        return None
    try:
        return hashlib.sha256(repr((whole, _described(parts))).encode()).hexdigest()
    except _Opaque:
        return None


def source_identity(source: Source, arithmetic: Arithmetic) -> str | None:
    if source.file is None or not source.file.plain:
        return None
    contents = [
        hashlib.sha256(x).digest() for x in (source.file.data, *source.external)
    ]
    reader = getattr(sys.modules.get("onnx"), "__version__", None)
    versions = [getattr(sys.modules.get(n), "__version__", None) for n in _LIBRARIES]
    tflite = source.file.data[4:8] == b"TFL3"
    return identity_of(
        _own_source(),
        [sys.version, *versions, None if tflite else reader],
        contents,
        source.signature,
        [port.info.name for port in source.inputs],
        arithmetic.rules,
        arithmetic.layers,
    )


@cache
def _own_source() -> str | None:
    digest, root = hashlib.sha256(), Path(__file__).parents[1]
    try:
        files = sorted(root.rglob("*.py"))
        for file in files:
            digest.update(hashlib.sha256(file.read_bytes()).digest())
        changes = [file.stat().st_mtime for file in files]
    except OSError:
        return None
    edited = any(_IMPORTED - _MARGIN < change <= time.time() for change in changes)
    return digest.hexdigest() if files and not edited else None


def _described(part: Any) -> Any:
    kind = type(part)
    if part is None or kind in (bool, int, float, str, bytes):
        return part
    if isinstance(part, np.dtype | np.generic):
        return repr(part)
    if isinstance(part, list | tuple):
        return [_described(item) for item in part]
    if isinstance(part, Mapping):
        return {key: _described(item) for key, item in part.items()}
    if is_dataclass(part) and kind.__module__.startswith("opsapi."):
        values = [_described(getattr(part, field.name)) for field in fields(part)]
        return kind.__module__, kind.__qualname__, values
    raise _Opaque
