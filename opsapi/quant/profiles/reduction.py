"""Reductions."""

from opsapi.quant.profiles.family import family

__all__: list[str] = []

family("reduction", "Reduce", {})
