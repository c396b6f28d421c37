"""Lowers `nn` to the dialect of each target, and to `host`."""
