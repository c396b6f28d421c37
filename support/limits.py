"""Defines the limits past which Intarsia refuses a model at once. Each is well above any real model."""

MAX_OPS = 1_000_000
MAX_RANK = 12
MAX_NESTING = 32
MAX_TENSOR_BYTES = 1 << 40
MAX_METADATA_FILE_BYTES = 16 << 20  # A larger file that is packed with a model is left out of its artifact.
