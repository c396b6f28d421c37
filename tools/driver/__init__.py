"""Compiles a model: reads the options, runs the phases, and assembles the artifact with its report."""
