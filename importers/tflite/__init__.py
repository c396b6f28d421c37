"""Imports LiteRT (TFLite) files. Integer models match LiteRT's reference kernels bit for bit."""

from intarsia.importers.tflite.graph import RULES, read

__all__ = ["RULES", "read"]
