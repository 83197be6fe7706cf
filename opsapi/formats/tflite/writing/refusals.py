"""Collecting the layers that a file cannot hold, to name them all at once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from opsapi.errors import ArgumentError, DescriptorError, ModelError
from opsapi.network import Deferred, Layer

_MOST_NAMED = 8


class Refusals:
    def __init__(self) -> None:
        self._layers: dict[str, dict[str, None]] = {}
        """For each reason, the layers that it holds for."""

    @contextmanager
    def noting(self, layer: Layer) -> Iterator[None]:
        try:
            yield
        except (ArgumentError, DescriptorError) as reason:
            it = layer.descriptor
            kind = it.kind if isinstance(it, Deferred) else type(it).__name__
            self._layers.setdefault(str(reason), {})[f"{layer.name!r} ({kind})"] = None

    def check(self) -> None:
        parts = [f"{_some([*names])}: {why}" for why, names in self._layers.items()]
        if parts:
            raise ModelError(f"a .tflite cannot hold these layers. {'; '.join(parts)}")


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
