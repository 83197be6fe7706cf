"""Operators whose integers come from an algorithm of their own, in some runtime.

Each function here has the signature of an adapter, without the operator.
"""
