"""Generates C for `dsp` kernels: the CPU's vector generator on include/hvx.h, plus HVX products and resizing."""
