"""Properties that are computed once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class kept(Generic[_T]):
    """`cached_property`, without Python 3.11's lock, which a fork leaves held."""

    def __init__(self, compute: Callable[[Any], _T]) -> None:
        self._compute = compute

    def __get__(self, owner: object, _: type) -> _T:
        value = vars(owner)[self._compute.__name__] = self._compute(owner)
        return value
