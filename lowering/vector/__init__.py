"""Chooses the vector kernels that the CPU and the DSP both have."""
