"""Compiled programs on disk. The cache is disposable: any failure just recompiles."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from opsapi.arrays import Spec, as_dtype
from opsapi.compiler import graph
from opsapi.compiler.dag import postorder
from opsapi.compiler.graph import Graph
from opsapi.compiler.program import Call, Launch, Program, Schedule, Target

_MOST_BYTES = 1 << 30
_SUFFIX = ".opsapi"


def directory() -> Path | None:
    """Return ``OPSAPI_CACHE_DIR``, or the user's cache; None if it is set empty."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    chosen = os.environ.get("OPSAPI_CACHE_DIR", os.path.join(home, "opsapi"))
    return Path(chosen) if chosen else None


@cache
def _source_digest() -> bytes:
    here = Path(__file__).parent
    files = [*here.rglob("*.py"), *here.rglob("*.ll"), *here.parent.glob("arrays/*.py")]
    return hashlib.sha256(
        b"".join(file.read_bytes() for file in sorted(files))
    ).digest()


def name_for(*parts: object) -> str:
    """Name an entry after all that its contents depend on, this compiler included."""
    return hashlib.sha256(_source_digest() + repr(parts).encode()).hexdigest()


def key(source: Graph, target: Target) -> str:
    order = postorder([*source.inputs, *source.outputs])
    numbers = {node: number for number, node in enumerate(order)}
    digest = hashlib.sha256()
    for node in order:
        values = graph.compact(node) if node.op == "constant" else None
        detail = node.detail if values is None else values.shape
        args = [numbers[arg] for arg in node.args]
        kind = node.op, node.shape, node.dtype.char
        digest.update(f"{kind} {args} {detail};".encode())
        digest.update(b"" if values is None else values.tobytes())
    outputs = [numbers[node] for node in source.outputs]
    return name_for(digest.digest(), outputs, target, np.__version__)


def read(name: str) -> bytes | None:
    """Return an entry, if it is whole, and nobody but this user could have made it."""
    with suppress(OSError):
        if folder := directory():
            with open(folder / f"{name}{_SUFFIX}", "rb") as file:
                status = os.fstat(file.fileno())
                checksum, contents = file.read(32), file.read()
            private = status.st_uid == os.getuid() and not status.st_mode & 0o022
            if private and checksum == _checksum(name, contents):
                return contents
    return None


def write(name: str, contents: bytes) -> None:
    """Store an entry in one step, so that no reader ever sees a part of it."""
    with suppress(OSError):
        if folder := directory():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _trim(folder)
            handle, draft = tempfile.mkstemp(_SUFFIX, dir=folder)
            try:
                with open(handle, "wb") as file:
                    file.write(_checksum(name, contents) + contents)
                os.replace(draft, folder / f"{name}{_SUFFIX}")
            finally:
                Path(draft).unlink(missing_ok=True)


def _checksum(name: str, contents: bytes) -> bytes:
    return hashlib.sha256(name.encode() + contents).digest()


@cache
def _trim(folder: Path) -> None:
    """Once per process, delete the oldest entries that are over the limit."""
    entries = [(file.stat(), file) for file in folder.glob(f"*{_SUFFIX}")]
    total = 0
    for status, file in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > _MOST_BYTES:
            file.unlink(missing_ok=True)


def save(name: str, program: Program) -> None:
    sides = (program.inputs, program.outputs)
    specs = [[(spec.shape, spec.dtype.name) for spec in side] for side in sides]
    texts = program.symbols, program.titles, program.listing
    header = [*specs, program.schedule, program.serial, *texts, len(program.code)]
    line = json.dumps(header).encode()
    write(name, b"".join([line, b"\n", program.code, program.constants]))


def load(name: str) -> Program | None:
    contents = read(name)
    if contents is None:
        return None
    line, _, body = contents.partition(b"\n")
    *sides, shared, alone, symbols, titles, listing, code_bytes = json.loads(line)
    inputs, outputs = (
        tuple(Spec(tuple(shape), as_dtype(dtype)) for shape, dtype in side)
        for side in sides
    )
    schedules = _schedule(*shared), _schedule(*alone)
    code, constants = body[:code_bytes], body[code_bytes:]
    return Program(
        inputs, outputs, symbols, titles, *schedules, listing, code, constants
    )


def _schedule(launches: list[Any], scratch_bytes: int) -> Schedule:
    def launch(bands: list[Any], cost: int | None, loop: Any) -> Launch:
        return Launch([[Call(*call) for call in band] for band in bands], cost, loop)

    return Schedule([launch(*each) for each in launches], scratch_bytes)
