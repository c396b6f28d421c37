"""Decides where each op runs. docs/placement.md explains the cost model and the search."""
