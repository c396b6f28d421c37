"""Holds the runtime's drivers. NAME.c is built in; NAME.py, with a `DRIVER`, is found when an artifact needs it."""
