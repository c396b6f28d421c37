"""Intarsia compiles a trained model into one file that runs it across the processors of a device."""

from intarsia.support.errors import Error

__all__ = ["Error"]
