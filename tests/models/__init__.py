"""Whole .tflite models against the real runtimes."""
