"""The C and the assembly of the Cortex-M kernels.

Inner loops are assembly, so they are as fast under one compiler as under another. They read their sizes from a header
in front of the packed weights, so that most layers of a model share a few of them. C does the rest.
"""
