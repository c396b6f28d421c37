"""Lowers `nn` to the `gpu` dialect, for OpenCL and WebGPU alike."""
