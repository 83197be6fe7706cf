"""Stopping a trace that would take too long to compile."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count

from opsapi import limits
from opsapi.errors import TooLargeError

_operations: ContextVar[Iterator[int] | None] = ContextVar(
    "opsapi_effort", default=None
)


@contextmanager
def counting() -> Iterator[None]:
    outer = _operations.set(count(1))
    try:
        yield
    finally:
        _operations.reset(outer)


def spend() -> None:
    """Count one operation of the trace that is being made."""
    operations = _operations.get()
    if operations and next(operations) > limits.OPERATIONS:
        excess = limits.over("OPERATIONS")
        raise TooLargeError(f"the operations to compile are {excess}")
