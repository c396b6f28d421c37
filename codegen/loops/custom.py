"""Calls the C function of a user's operator."""

from __future__ import annotations

import re

import xxhash

from intarsia.codegen.literals import c_literal
from intarsia.codegen.loops.nest import Nest
from intarsia.dialects import dims, nn
from intarsia.dialects.stages import unwanted_outputs
from intarsia.dialects.types import F64

_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_STATIC_NAME = re.compile(r"\bstatic\b(?:[^;{(=\[]|(?<=__)\s*\(\(.*?\)\))*?\b([A-Za-z]\w*)\s*[(\[=]")


def call_kernel(op: nn.Custom, nest: Nest, result: str) -> None:
    source, (offsets, _) = nest.source, unwanted_outputs(op)
    source.include("loops/elementary.h")
    prefix = f"inta_user_{xxhash.xxh64_hexdigest(op.code.encode())}_"
    source.shared[prefix] = _with_private_names(op, prefix)
    outputs = (nest.scratch(of.dtype, offsets[at]) if at in offsets else result for at, of in enumerate(op.outputs))
    numbers = (
        source.index(each) if isinstance(each, int | dims.Expr) else c_literal(each, F64) for each in op.arguments
    )
    source.line(f"{prefix}{op.function}({', '.join([*map(source.pointer, op.inputs), *outputs, *numbers])});")


def _with_private_names(op: nn.Custom, prefix: str) -> str:
    """Prefixes the names that the source defines, since another operator's source may use them too."""
    names = sorted({op.function, *_STATIC_NAME.findall(_COMMENT.sub(" ", op.code))})
    renamed, restored = (f"#define {name} {prefix}{name}" for name in names), (f"#undef {name}" for name in names)
    return "\n".join([*renamed, op.code, *restored, ""])
