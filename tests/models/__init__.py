"""Whole models against the real runtimes."""
