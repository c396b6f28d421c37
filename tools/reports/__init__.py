"""Describes a compiled model: the format of its report, and that report as text or as a page."""
