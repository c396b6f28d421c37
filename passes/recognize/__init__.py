"""Finds composite ops that an exporter wrote in pieces. `decompose` goes the other way."""

from dataclasses import dataclass

from xdsl.ir import Operation

from intarsia.passes.base import Pass
from intarsia.passes.recognize import attention, gelu, normalization, packed
from intarsia.passes.rewriting import rewrite


@dataclass(frozen=True)
class Recognize(Pass):
    """Recognizes norms, softmax, GELU, attention and the readers of packed weights, after `simplify` and `cse`."""

    name = "recognize"

    def run(self, root: Operation) -> None:
        rewrite(root, (*normalization.RULES, *packed.RULES, gelu.gelu, attention.attention))
