"""Runs chains of layers a few rows at a time, so that their large intermediates never exist whole."""
