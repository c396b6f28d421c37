"""Holds the compile driver, the command lines and the reports."""
