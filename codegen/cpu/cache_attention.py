"""Generates `cpu.cache_attention` by describing the op to include/cache_attention.h, which has its loops."""

from __future__ import annotations

from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.literals import c_literal
from intarsia.codegen.vector.tasks import begin, scratch
from intarsia.dialects import cpu, dims
from intarsia.dialects.base import tensor
from intarsia.dialects.types import F16, F32


def generate(kernel: cpu.AttendCache, source: KernelSource) -> None:
    op = kernel.anchor
    (batch, count, _, width), (_, groups, rows, depth) = op.tensor.shape, tensor(op.keys).shape
    begin(source, kernel, 1)
    source.include("cpu/include/cache_attention.h")
    form = _fields(
        groups=groups,
        group_size=op.group_size,
        depth=depth,
        width=width,
        halves=int(tensor(op.keys).dtype == F16),
        causal=int(op.causal),
        window=min(op.window, dims.upper(rows)),
        masked=int(op.mask is not None),
        scale=c_literal(op.scale, F32),
        softcap=c_literal(op.softcap, F32),
        few_queries=kernel.few_queries,
        tile_rows=kernel.many_rows,
        tile_heads=kernel.few_tile[0],
        tile_vectors=kernel.few_tile[1],
    )
    declaration = f"static const attention_form form = {form};"
    tasks = source.inner_kernel(
        declaration,
        "const attention_call call = *(const attention_call *)operands[0];",
        f"attention_tasks(&form, &call, first, last, scratch, {kernel.may_have_many:d});",
    )
    buffers, mask = scratch(source, kernel), (1, 1, 1, 1) if op.mask is None else tensor(op.mask).shape
    steps = (0 if size == 1 else dims.product(mask[axis + 1 :]) for axis, size in enumerate(mask))
    call = _fields(
        query=source.pointer(op.query),
        keys=f"(const char *){source.pointer(op.keys)}",
        values=f"(const char *){source.pointer(op.values)}",
        filled=source.pointer(op.filled),
        mask="NULL" if op.mask is None else source.pointer(op.mask),
        result=source.result(0),
        batch=source.index(batch),
        count=source.index(count),
        rows=source.index(rows),
        filled_step=tensor(op.filled).rank,
        mask_steps=f"{{{', '.join(map(source.index, steps))}}}",
        partials=f"(float *){buffers['partials']}",
    )
    source.line(declaration)
    source.line(f"attention_call call = {call};")
    source.line(f"attend(&form, &call, frame, {tasks}, {buffers['task']});")


def _fields(**values: object) -> str:
    return f"{{{', '.join(f'.{name} = {value}' for name, value in values.items())}}}"
