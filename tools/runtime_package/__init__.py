"""Implements `intarsia runtime`, which builds the C runtime for a device and checks artifacts against a build."""
