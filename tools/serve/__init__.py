"""Implements `intarsia serve`, which serves artifacts by the Open Inference Protocol."""
