"""Descriptors: lstms."""

__all__: list[str] = []
