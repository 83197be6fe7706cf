"""Compiled programs on disk. The cache is disposable: any failure just recompiles."""

from __future__ import annotations

import hashlib
import json
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from opsapi.arrays import Spec, as_dtype
from opsapi.compiler import graph
from opsapi.compiler.dag import postorder
from opsapi.compiler.graph import Graph
from opsapi.compiler.program import Call, Launch, Program, Schedule, Target

_MOST_BYTES = 1 << 30
_LEAST_BYTES = 32 << 10
"""What an entry counts as, at least. This bounds their number."""
_SUFFIX = ".opsapi"

_room: dict[Path, int] = {}
"""The bytes that this process may add to a folder, before it trims it again."""


def directory() -> Path | None:
    """Return ``OPSAPI_CACHE_DIR``, or the user's cache; None if there is neither."""
    if (chosen := os.environ.get("OPSAPI_CACHE_DIR")) is not None:
        return Path(os.path.expanduser(chosen)) if chosen else None
    homes = os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")
    return next((Path(home, "opsapi") for home in homes if os.path.isabs(home)), None)


def _source_digest() -> bytes:
    here = Path(__file__).parent
    files = [*here.rglob("*.py"), *here.rglob("*.ll"), *here.parent.glob("arrays/*.py")]
    return hashlib.sha256(
        b"".join(file.read_bytes() for file in sorted(files))
    ).digest()


# Not later, when an upgrade may have replaced the files that this process runs.
_SOURCE = _source_digest()


def name_for(*parts: object) -> str:
    """Name an entry after all that its contents depend on, this compiler included."""
    return hashlib.sha256(_SOURCE + repr(parts).encode()).hexdigest()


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
    if not (folder := directory()):
        return None
    path = folder / f"{name}{_SUFFIX}"
    with suppress(OSError), open(path, "rb", opener=_without_waiting) as file:
        status = os.fstat(file.fileno())
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            return None
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MOST_BYTES:
            return None
        checksum, contents = file.read(32), file.read()
        if checksum == _checksum(name, contents):
            with suppress(OSError):
                os.utime(file.fileno())  # What is in use is trimmed last.
            return contents
    return None


def _without_waiting(path: str, flags: int) -> int:
    """Open a file. Were it a named pipe, that would else wait for a writer."""
    return os.open(path, flags | os.O_NONBLOCK)


def write(name: str, contents: bytes) -> None:
    """Store an entry in one step, so that no reader ever sees a part of it."""
    size = max(32 + len(contents), _LEAST_BYTES)
    if not (folder := directory()) or size > _MOST_BYTES:
        return
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _make_room(folder, size)
        handle, draft = tempfile.mkstemp(_SUFFIX, dir=folder)
        try:
            with open(handle, "wb") as file:
                file.writelines([_checksum(name, contents), contents])
            os.replace(draft, folder / f"{name}{_SUFFIX}")
        finally:
            Path(draft).unlink(missing_ok=True)


def _checksum(name: str, contents: bytes) -> bytes:
    digest = hashlib.sha256(name.encode())
    digest.update(contents)
    return digest.digest()


def _make_room(folder: Path, size: int) -> None:
    room = _room.get(folder, 0)
    if room < size:
        room = max(size, _MOST_BYTES // 16)
        _trim(folder, _MOST_BYTES - room)
    _room[folder] = room - size


def _trim(folder: Path, most: int) -> None:
    """Keep so many bytes of the entries that were used last. Others may trim too."""
    entries, total = [], 0
    for file in folder.glob(f"*{_SUFFIX}"):
        with suppress(OSError):
            entries.append((file.stat(), file))
    for status, file in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += max(status.st_size, _LEAST_BYTES)
        if total > most:
            with suppress(OSError):
                file.unlink()


def save(name: str, program: Program) -> None:
    """Store a line of JSON, then the code, and then the constants."""
    header: dict[str, Any] = {**vars(program), "constants": None}
    header["code"] = len(program.code)
    for side in ("inputs", "outputs"):
        header[side] = [(spec.shape, spec.dtype.name) for spec in header[side]]
    line = json.dumps(header).encode()
    write(name, b"".join([line, b"\n", program.code, program.constants]))


def load(name: str) -> Program | None:
    if (contents := read(name)) is None:
        return None
    line = contents[: contents.index(b"\n")]
    fields, body = json.loads(line), memoryview(contents)[len(line) + 1 :]
    for side in ("inputs", "outputs"):
        fields[side] = tuple(Spec(tuple(n), as_dtype(t)) for n, t in fields[side])
    for schedule in ("schedule", "serial"):
        fields[schedule] = _schedule(*fields[schedule])
    code, constants = bytes(body[: fields["code"]]), body[fields["code"] :]
    return Program(**fields | {"code": code, "constants": constants})


def _schedule(launches: list[Any], scratch_bytes: int) -> Schedule:
    def launch(bands: list[Any], cost: int | None, loop: Any) -> Launch:
        return Launch([[Call(*call) for call in band] for band in bands], cost, loop)

    return Schedule([launch(*each) for each in launches], scratch_bytes)
