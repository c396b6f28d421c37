"""Makes integer models, and converts them to the types that a backend computes with."""
