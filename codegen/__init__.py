"""Generates code from the target dialects, and writes the artifact."""
