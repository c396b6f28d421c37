"""`nn` to `npu`."""
