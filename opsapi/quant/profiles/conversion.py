"""Conversions between types."""

from opsapi.quant.profiles.family import family

__all__: list[str] = []

family("quantize", "Quantize of floats", {})
family("requantize", "Quantize of codes", {})
