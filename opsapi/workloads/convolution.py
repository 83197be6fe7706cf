"""Descriptors: convolutions."""

__all__: list[str] = []
