"""Examining models: their costs, times and accuracy, and why their results differ."""
