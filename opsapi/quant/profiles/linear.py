"""Convolutions and matrix products."""

__all__: list[str] = []
