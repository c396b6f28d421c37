"""A kernel that writes its result straight into a concatenation of channels."""

from __future__ import annotations

from xdsl.ir import Block

from intarsia.dialects import nn
from intarsia.dialects.base import Value, ops, require, tensor
from intarsia.dialects.cpu.kernels import Vectorized
from intarsia.dialects.kernel import Kernel


class Part(Kernel):
    """Holds one vector kernel, and gives the whole concatenation with that kernel's channels filled in.

    The first part leaves the other channels unwritten, though its body pads them. Each later part takes the whole as
    its last operand, and works in place.
    """

    name = "cpu.part"
    start: int = 0
    """The first of its channels."""

    @property
    def kernel(self) -> Vectorized:
        return next(op for op in ops(self.block) if isinstance(op, Vectorized))

    @property
    def earlier(self) -> Value | None:
        """The whole, as the part before this one left it."""
        return None if isinstance(self.outputs[0].owner, nn.Pad) else self.inputs[-1]

    def check(self) -> None:
        require(sum(isinstance(op, Vectorized) for op in self.block.ops) == 1, "it holds one vector kernel")
        own, whole = self.kernel.tensor, self.tensor
        width, channels = own.shape[-1], whole.shape[-1]
        fits = isinstance(width, int) and isinstance(channels, int) and 0 <= self.start <= channels - width
        require(fits and own.shape[:-1] == whole.shape[:-1], "its kernel's channels lie within its result")
        require(self.earlier is None or tensor(self.earlier) == whole, "its last operand is the whole")
        require(self.scratch >= self.kernel.scratch, "it has its kernel's scratch")


def launched(block: Block) -> list[Kernel]:
    """Lists a block's kernels in the order of their launches. A part stands for the kernel that it holds."""
    return [op.kernel if isinstance(op, Part) else op for op in ops(block) if isinstance(op, Kernel)]
