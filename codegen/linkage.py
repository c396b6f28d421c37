"""What the blobs of one plan share with its host program."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from intarsia.codegen.weights import Weights
from intarsia.dialects import dims


@dataclass(frozen=True)
class Linkage:
    weights: Weights
    symbols: Sequence[dims.Symbol] = ()
    """In the order of `inta_frame.dims`."""
    messages: list[str] = field(default_factory=list)

    def fault(self, message: str) -> int:
        """The value of `inta_frame.fault` that ends a run with this message."""
        if message not in self.messages:
            self.messages.append(message)
        return self.messages.index(message) + 1
