"""Unary, binary, comparison and logical operators."""

__all__: list[str] = []
