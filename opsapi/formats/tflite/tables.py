"""Careful use of the schema's bindings, which themselves trust a file entirely."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from opsapi import limits
from opsapi.arrays import Array
from opsapi.errors import ModelError
from opsapi.formats.tflite import schema

_UNIONS = {
    name: (union, code)
    for union in ("BuiltinOptions", "BuiltinOptions2")
    for name, code in schema.numbered(getattr(tflite, union)).items()
}


class _Bytes(np.ndarray):
    """Bytes that refuse a slice past their end, which is how the bindings read text."""

    def __getitem__(self, part: Any) -> Any:
        if part.stop > len(self):
            raise ValueError("past the end")
        return memoryview(self)[part]  # type: ignore[arg-type]


class Tables:
    """Reads vectors and text, within a budget.

    Tables may share their parts, so a small file could otherwise unfold without end.
    """

    def __init__(self, data: bytes) -> None:
        self.data, self.bytes = data, np.frombuffer(data, np.uint8).view(_Bytes)
        self._tables_left = min(limits.ENTRIES, len(data))
        self._items_left = 16 * len(data)

    def tables(self, table: Any, field: str) -> Iterator[Any]:
        count = getattr(table, f"{field}Length")()
        if 4 * count > len(self.data):
            raise ValueError("past the end")
        self._spend(tables=count)
        return map(getattr(table, field), range(count))

    def vector(self, table: Any, field: str) -> Array:
        values = getattr(table, f"{field}AsNumpy")()
        if isinstance(values, int):  # The field is absent.
            return np.zeros(0, np.int32)
        self._spend(items=values.size)
        return values

    def integers(self, table: Any, field: str) -> tuple[int, ...]:
        return tuple(self.vector(table, field).tolist())

    def text(self, value: bytes | None) -> str:
        self._spend(items=len(value or b""))
        return (value or b"").decode(errors="replace")

    def _spend(self, tables: int = 0, items: int = 0) -> None:
        self._tables_left -= tables
        self._items_left -= items
        if self._tables_left < 0 or self._items_left < 0:
            raise ModelError(
                "the .tflite file is corrupt or too intricate: the limits are "
                f"{limits.ENTRIES:,} tensors, operators and buffers, and 16 times the "
                "file's size in names, shapes and scales"
            )


def scalar(table: Any, position: int) -> int:
    """Read a 32-bit field by its position in the schema's table."""
    offset = table._tab.Offset(4 + 2 * position)
    return table._tab.Get(Int32Flags, table._tab.Pos + offset) if offset else 0


def has_newer_fields(table: Any, later: int = 0) -> bool:
    """Tell whether a table sets a field past the bindings' own and ``later`` more."""
    inner, known = table._tab, _field_count(type(table).__name__) + later
    layout = inner.Pos - inner.Get(Int32Flags, inner.Pos)
    size = int.from_bytes(inner.Bytes[layout : layout + 2], "little")
    return size > 4 + 2 * known and any(
        inner.Bytes[layout + 4 + 2 * known : layout + size]
    )


def options_of(
    reader: Tables, operator: Any, name: str | None
) -> tuple[SimpleNamespace, bool]:
    """Read an operator's options, and tell whether it has some that are unknown.

    If the table is absent or is another operator's, all are zero, as in LiteRT.
    """
    if name not in schema.OPTIONS:
        return SimpleNamespace(), False
    kind = schema.OPTIONS[name]
    (union, code), fields = _UNIONS[kind], _fields(kind)
    member = getattr(operator, union)()
    if member is None or getattr(operator, f"{union}Type")() != code:
        zeros = {field: () if vector else 0 for field, _, vector in fields}
        return SimpleNamespace(**zeros), False
    table = getattr(tflite, kind)()
    table.Init(member.Bytes, member.Pos)
    values = {
        field: reader.integers(table, method) if vector else getattr(table, method)()
        for field, method, vector in fields
    }
    texts = {k: reader.text(v) for k, v in values.items() if isinstance(v, bytes)}
    return SimpleNamespace(**values | texts), has_newer_fields(table)


@cache
def _fields(kind: str) -> list[tuple[str, str, bool]]:
    """List a table's fields: the schema's name, the method, and if it is a vector."""
    members = vars(getattr(tflite, kind))
    return [
        (re.sub("(?<=.)(?=[A-Z])", "_", name).lower(), name, f"{name}Length" in members)
        for name in members
        if hasattr(tflite, f"{kind}Add{name}")
    ]


@cache
def _field_count(kind: str) -> int:
    counts: list[int] = []
    getattr(tflite, f"{kind}Start")(SimpleNamespace(StartObject=counts.append))
    return counts[0]
