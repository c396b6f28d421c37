"""The binding of the C runtime. It imports nothing of the compiler."""
