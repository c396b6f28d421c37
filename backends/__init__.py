"""One module for each backend: what it admits, at what cost, its lowering and its serializer."""
