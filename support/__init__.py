"""Errors, limits and the artifact format: what the compiler and the runtime share."""
