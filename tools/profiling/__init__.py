"""Runs compiled models to measure them: timings, profiles, traces, and the figures of a system file."""
