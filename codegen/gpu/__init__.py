"""Kernels for the `gpu` dialect, in OpenCL C or WGSL, and the blob that the GPU drivers run."""
