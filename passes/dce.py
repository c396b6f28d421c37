"""Eliminates dead code."""

from dataclasses import dataclass

from xdsl.ir import Operation

from intarsia.passes.base import Pass
from intarsia.passes.rewriting import erase_dead


@dataclass(frozen=True)
class Dce(Pass):
    """Erases the ops that no output depends on."""

    name = "dce"

    def run(self, root: Operation) -> None:
        erase_dead(op for op in root.walk() if op is not root)
