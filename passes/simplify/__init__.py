"""Brings ops to the one form that later passes and kernels expect."""

from dataclasses import dataclass

from xdsl.ir import Operation

from intarsia.passes.base import Pass
from intarsia.passes.rewriting import rewrite
from intarsia.passes.simplify import algebra, layers, movement


@dataclass(frozen=True)
class Simplify(Pass):
    """Drops ops that change nothing, merges chains, and writes each op in its cheapest form."""

    name = "simplify"

    def run(self, root: Operation) -> None:
        rewrite(root, (*algebra.RULES, *movement.RULES, *layers.RULES))
