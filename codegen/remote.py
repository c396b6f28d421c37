"""Writes a remote region's blob, which is its request without the tensors. runtime/drivers/remote.c reads it."""

from __future__ import annotations

import json

from intarsia.dialects import remote
from intarsia.dialects.base import tensor
from intarsia.support.inference_protocol import DATATYPES

MAGIC = "intarsia remote 1"


def request_blob(request: remote.Request) -> bytes:
    """Joins the magic, the model's name, its version and the request's JSON, each ended by a zero byte."""
    half = request.half()
    inputs = [
        {
            "name": name,
            "datatype": DATATYPES[of.dtype.name],
            "shape": of.static_shape,
            "parameters": {"binary_data_size": of.max_bytes},
        }
        for name, of in zip(half.inputs, map(tensor, request.inputs))
    ]
    outputs = [{"name": name, "parameters": {"binary_data": True}} for name in half.outputs]
    message = json.dumps({"inputs": inputs, "outputs": outputs}, separators=(",", ":"))
    return "".join(f"{field}\0" for field in (MAGIC, *request.address, message)).encode()
