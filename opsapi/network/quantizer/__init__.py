"""Turning a float model into an integer one, after training."""

from opsapi.network.quantizer.quantizing import quantize

__all__ = ["quantize"]
