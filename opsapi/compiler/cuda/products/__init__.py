"""Dot products in registers: on tensor cores, by ``dp4a``, or in float32."""
