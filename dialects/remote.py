"""Describes the work that a server does."""

from __future__ import annotations

import hashlib
import re
from typing import Literal, TypeAlias

from intarsia.dialects import nn, text
from intarsia.dialects.base import dialect_of, require, tensor
from intarsia.dialects.kernel import Kernel

MODEL_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
"""A model's name must be usable in a URL without escaping."""
Format: TypeAlias = Literal["intarsia", "onnx"]
"""The format of the server's model: an artifact for `intarsia serve`, or ONNX for another maker's server."""


class Request(Kernel):
    """Makes one round trip to a server. Its body is the server's half, which is compiled as a model of its own."""

    name = "remote.request"
    model: str = "split"
    """The name under which the server offers the model."""
    format: Format = "intarsia"

    def check(self) -> None:
        require(MODEL_NAME.fullmatch(self.model), "its model's name is letters, digits, `_`, `.` and `-`")
        require(all(tensor(value).is_static for value in (*self.inputs, *self.outputs)), "its shapes are fixed")

    def half(self) -> nn.Graph:
        """Returns a copy of the body as a graph, with inputs x0, x1, ... and outputs y0, y1, ..."""
        inputs, outputs = (
            tuple(f"{c}{i}" for i in range(len(v))) for c, v in (("x", self.inputs), ("y", self.outputs))
        )
        return nn.Graph("main", self.body.clone(), inputs, outputs)

    @property
    def address(self) -> tuple[str, str]:
        """The model's name and version on the server, which hold a digest of the half's ops and weights.

        So a device is never answered by the half of another model. Other servers want a number for a version, and one
        signature for all the versions of a name.
        """
        digest = hashlib.sha256(text.to_text(self.half()).encode()).hexdigest()[:32]
        if self.format == "onnx":
            return f"{self.model}-{digest[:8]}", str(int(digest[8:23], 16) + 1)
        return self.model, digest


DIALECT = dialect_of("remote", globals().values())
