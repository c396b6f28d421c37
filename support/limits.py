"""What Intarsia refuses at once. Each limit is well above any real model."""

MAX_OPS = 1_000_000
MAX_RANK = 12
MAX_NESTING = 32
MAX_TENSOR_BYTES = 1 << 40
