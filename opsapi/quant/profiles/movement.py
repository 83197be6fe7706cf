"""Operators that only move values."""

from opsapi.quant.profiles.family import family

__all__: list[str] = []

family("movement", "SpaceToBatchNd", {})
