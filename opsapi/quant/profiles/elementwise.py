"""Unary, binary and comparison operators."""

__all__: list[str] = []
