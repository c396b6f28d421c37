"""Binds the C runtime to Python. It imports nothing of the compiler."""
