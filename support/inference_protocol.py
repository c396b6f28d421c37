"""Holds the names that both ends of the Open Inference Protocol must agree on."""

from collections.abc import Mapping

JSON_LENGTH = "Inference-Header-Content-Length"
"""The header that says where a body's JSON ends and its binary tensors begin."""

DATATYPES: Mapping[str, str] = {"bool": "BOOL", "float16": "FP16", "float32": "FP32", "float64": "FP64"} | {
    f"{sign}int{bits}": f"{sign.upper()}INT{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
"""The protocol's name for each NumPy type."""
