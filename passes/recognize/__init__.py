"""Finds composite ops that an exporter wrote in pieces. `decompose` goes the other way."""

from dataclasses import dataclass

from xdsl.ir import Operation

from intarsia.passes.base import Pass
from intarsia.passes.recognize import attention, gelu, normalization
from intarsia.passes.rewriting import rewrite


@dataclass(frozen=True)
class Recognize(Pass):
    """Recognizes layer norm, RMS norm, softmax, GELU and attention in IR that `simplify` and `cse` have been over."""

    name = "recognize"

    def run(self, root: Operation) -> None:
        rewrite(root, (*normalization.RULES, gelu.gelu, attention.attention))
