"""Operators that several formats have, written once in terms of `nn`."""
