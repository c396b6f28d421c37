"""Lowers `nn` to `cpu`: it makes a kernel of each group, forms chains, and merges copies into their readers."""
