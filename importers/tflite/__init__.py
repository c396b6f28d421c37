"""LiteRT (TFLite) files to `nn`. Integer models keep the bits of LiteRT's reference kernels."""

from intarsia.importers.tflite.graph import RULES, read

__all__ = ["RULES", "read"]
