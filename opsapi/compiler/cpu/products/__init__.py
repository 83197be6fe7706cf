"""Dot products in register tiles: finding them, laying them out, and their code."""
