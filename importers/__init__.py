"""Model files to `nn`."""
