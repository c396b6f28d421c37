"""Lowers `nn` to `npu`."""
