"""The compile driver, the command lines and the reports."""
