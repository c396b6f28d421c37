"""Writes the vector code that the CPU and the DSP share. include/ has one header for each instruction set."""

from intarsia.codegen.vector import arithmetic, gather, movement  # noqa: F401 (importing them registers their rules)
