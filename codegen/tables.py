"""Numbers the weights, sizes and error messages that the kernels of one plan share."""

from __future__ import annotations

from dataclasses import dataclass, field

from intarsia.codegen.weights import WeightPool
from intarsia.dialects import dims


@dataclass
class Tables:
    """The tables that all the kernels of one plan refer to by index. Generating code adds to each."""

    weights: WeightPool = field(default_factory=WeightPool)
    symbols: list[dims.Symbol] = field(default_factory=list)
    """The symbolic sizes, in the order of `inta_frame.dims`."""
    messages: list[str] = field(default_factory=list)

    def symbol(self, symbol: dims.Symbol) -> int:
        if symbol not in self.symbols:
            self.symbols.append(symbol)
        return self.symbols.index(symbol)

    def fault(self, message: str) -> int:
        """Returns the value of `inta_frame.fault` that reports the message."""
        if message not in self.messages:
            self.messages.append(message)
        return self.messages.index(message) + 1
