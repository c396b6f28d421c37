"""Holds what the compiler and the runtime share: errors, limits and the artifact format."""
