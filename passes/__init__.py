"""Rewrites that know no particular target."""
