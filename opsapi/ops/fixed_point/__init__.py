"""Operators whose integers come from an algorithm of their own, in some runtime.

Most take the descriptions of tensors, as an adapter does, and return a function of
their codes.
"""
