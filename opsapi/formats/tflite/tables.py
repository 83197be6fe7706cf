"""Careful use of the schema's bindings, which themselves trust a file entirely."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sized
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers
from flatbuffers.number_types import Int32Flags
from flatbuffers.table import Table

from opsapi import limits
from opsapi.arrays import Array
from opsapi.errors import ArgumentError, ModelError
from opsapi.formats.tflite import schema

_UNFOLDING = 16
"""How many values may be read for each byte."""
_UNIONS = "BuiltinOptions", "BuiltinOptions2"
_KINDS = {
    (union, code): name
    for union in _UNIONS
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
        self._items_left = _UNFOLDING * len(data)

    def tables(self, table: Any, field: str) -> Iterator[Any]:
        count = getattr(table, f"{field}Length")()
        if 4 * count > len(self.data):
            raise ValueError("past the end")
        self.spend(tables=count)
        return map(getattr(table, field), range(count))

    def vector(self, table: Any, field: str) -> Array:
        values = getattr(table, f"{field}AsNumpy")()
        if isinstance(values, int):  # The field is absent.
            return np.zeros(0, np.int32)
        self.spend(items=values.size)
        return values

    def integers(self, table: Any, field: str) -> tuple[int, ...]:
        return tuple(self.vector(table, field).tolist())

    def text(self, value: bytes | None) -> str:
        self.spend(items=len(value or b""))
        return (value or b"").decode(errors="replace")

    def spend(self, tables: int = 0, items: int = 0) -> None:
        self._tables_left -= tables
        self._items_left -= items
        if self._tables_left < 0 or self._items_left < 0:
            raise ModelError(
                "the .tflite file is corrupt or too intricate: the limits are "
                f"{limits.ENTRIES:,} tensors, operators and buffers, and {_UNFOLDING} "
                "times the file's size in names, shapes and scales"
            )


def scalar(table: Any, position: int) -> int:
    """Read a 32-bit field by its position in the schema's table."""
    offset = table._tab.Offset(4 + 2 * position)
    return table._tab.Get(Int32Flags, table._tab.Pos + offset) if offset else 0


def has_fields_from(table: Table, position: int) -> bool:
    """Tell whether a table sets the field at this position, or any later one."""
    layout = table.Pos - table.Get(Int32Flags, table.Pos)
    size = int.from_bytes(table.Bytes[layout : layout + 2], "little")
    start = 4 + 2 * position
    return size > start and any(table.Bytes[layout + start : layout + size])


def options_of(
    reader: Tables, operator: Any, name: str | None
) -> tuple[SimpleNamespace, bool]:
    """Read an operator's options, and tell whether it has some that are unknown.

    If the table is absent or is another operator's, all are zero, as in LiteRT.
    """
    stored, member = _stored_options(operator)
    newer = member is not None and has_fields_from(member, _field_count(stored))
    if name not in schema.OPTIONS:
        return SimpleNamespace(), newer and name is not None
    kind = schema.OPTIONS[name]
    fields = _fields(kind)
    if member is None or stored != kind:
        zeros = {field: () if vector else 0 for field, _, vector in fields}
        return SimpleNamespace(**zeros), False
    table = getattr(tflite, kind)()
    table.Init(member.Bytes, member.Pos)
    values = {
        field: reader.integers(table, method) if vector else getattr(table, method)()
        for field, method, vector in fields
    }
    texts = {k: reader.text(v) for k, v in values.items() if isinstance(v, bytes)}
    return SimpleNamespace(**values | texts), newer


def _stored_options(operator: Any) -> tuple[str | None, Table | None]:
    """Return an operator's table of options, and its name if the bindings know it."""
    for union in _UNIONS:
        if code := getattr(operator, f"{union}Type")():
            return _KINDS.get((union, code)), getattr(operator, union)()
    return None, None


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
def _field_count(kind: str | None) -> int:
    """Count the fields that the bindings know of a table, deprecated ones too."""
    counts = [0]
    if kind is not None:
        getattr(tflite, f"{kind}Start")(SimpleNamespace(StartObject=counts.append))
    return counts[-1]


def flexbuffer_map(data: bytes) -> dict[str, Any]:
    """Read a custom operator's options. They too may share parts, within a budget."""
    left = _UNFOLDING * len(data)

    def plain(part: flexbuffers.Ref) -> Any:
        nonlocal left
        if (left := left - 1) < 0:
            raise ValueError("it unfolds too far")
        if part.IsMap:
            pairs = zip(part.AsMap.Keys, part.AsMap.Values, strict=True)
            return {plain(key): plain(value) for key, value in pairs}
        if part.IsVector:
            return list(map(plain, part.AsVector))
        value = part.Value
        left -= len(value) if isinstance(value, Sized) else 0
        return value

    try:
        options = plain(flexbuffers.GetRoot(data)) if data else {}
    except Exception:  # The library checks nothing, and fails in a dozen ways.
        options = None
    if not isinstance(options, dict):
        raise ArgumentError("its options are not a FlexBuffers map")
    return options
