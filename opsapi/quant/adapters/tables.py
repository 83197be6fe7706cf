"""The adapter for functions of one narrow input."""

__all__: list[str] = []
