"""Holds the rewrites that know no particular target."""
