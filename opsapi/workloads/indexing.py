"""Descriptors: slicing, gathering and scattering."""

__all__: list[str] = []
