"""Calls the C function of a user's operator."""

from __future__ import annotations

from intarsia.codegen.literals import c_literal
from intarsia.codegen.loops.nest import Nest
from intarsia.dialects import dims, nn
from intarsia.dialects.stages import unwanted_outputs
from intarsia.dialects.types import F64


def call_kernel(op: nn.Custom, nest: Nest, result: str) -> None:
    source, (offsets, _) = nest.source, unwanted_outputs(op)
    source.include("loops/scalars.h")
    source.shared[f"custom {op.function}"] = op.code + "\n"
    outputs = (nest.scratch(of.dtype, offsets[at]) if at in offsets else result for at, of in enumerate(op.outputs))
    numbers = (
        source.index(each) if isinstance(each, int | dims.Expr) else c_literal(each, F64) for each in op.arguments
    )
    source.line(f"{op.function}({', '.join([*map(source.pointer, op.inputs), *outputs, *numbers])});")
