"""Making integer models, and converting them to what a backend computes with."""
