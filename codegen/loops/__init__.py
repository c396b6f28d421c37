"""The loop generator, which writes scalar C for any kernel from its body in `nn`."""

from intarsia.codegen.loops.elements import Elements
from intarsia.codegen.loops.generator import generate, write_stages
from intarsia.codegen.loops.nest import Nest

__all__ = ["Elements", "Nest", "generate", "write_stages"]
