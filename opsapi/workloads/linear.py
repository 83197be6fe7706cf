"""Descriptors: matrix products."""

__all__: list[str] = []
