"""LSTMs."""

__all__: list[str] = []
