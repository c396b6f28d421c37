"""Defines the base class of passes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass


@dataclass(frozen=True)
class Pass(ModulePass):
    """A frozen dataclass with a `name`, whose fields are its options and whose docstring is its help."""

    @abstractmethod
    def run(self, root: Operation) -> None:
        """Rewrites, in place, all that is inside `root`: a module, or one function."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.run(op)


def blocks(root: Operation) -> Iterator[Block]:
    """Yields every block inside `root`, outer ones first. The caller may rewrite a block before taking the next."""
    for block in [block for region in root.regions for block in region.blocks]:
        yield block
        for op in [op for op in block.ops if op.regions]:
            yield from blocks(op)
