"""OpenCL C 1.2 for the `gpu` dialect, and the blob that runtime/drivers/gpu.c runs."""
