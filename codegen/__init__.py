"""Target dialects to bytes."""
