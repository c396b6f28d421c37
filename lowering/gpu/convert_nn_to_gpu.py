"""Gives each group of ops a GPU kernel.

Float images get their channels first, so that neighbouring items read neighbours. Quantized ones keep them last,
where four channels make the word that a dot product takes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from xdsl.ir import Operation

from intarsia.dialects import gpu, nn
from intarsia.dialects.base import Function, Op, Value, tensor
from intarsia.dialects.dataflow import users
from intarsia.dialects.types import F16, F32
from intarsia.lowering.gpu.large_matrices import split_columns
from intarsia.lowering.gpu.schedules import GpuModel, shared_row
from intarsia.lowering.portable import fit_to_loops, functions_of, is_view
from intarsia.passes.base import Pass
from intarsia.passes.decompose import Decompose
from intarsia.passes.fuse import groups
from intarsia.passes.layout import Layout
from intarsia.passes.rewriting import rewrite

_WIDEST_UNROLLED_WINDOW = 11


@dataclass(frozen=True)
class ConvertNnToGpu(Pass):
    """Gives each group of ops a GPU kernel, tiled to fill `compute_units`. `fp16` halves layers' data."""

    name = "convert-nn-to-gpu"
    compute_units: int = 16
    fp16: bool = False
    max_group: int = 128
    max_buffer: int = 128 << 20

    def run(self, root: Operation) -> None:
        for function in dict.fromkeys(functions_of(root, "gpu") + functions_of(root, "webgpu")):
            self.lower(function)

    def lower(self, function: Function) -> None:
        def split(op: nn.NnOp, b: nn.Builder) -> Value | None:
            return split_columns(op, b, self.max_buffer)

        Decompose(("attention",)).run(function)
        rewrite(function, (split,))
        if all(op.tensor.dtype.kind == "f" for op in function.block.ops if isinstance(op, nn.Spatial)):
            Layout("nchw").run(function)
        found = [group for group in groups(function.block) if isinstance(group[0], nn.NnOp) and not is_view(group)]
        if self.fp16:
            _store_layers_as_halves(found)
        for group in found:
            fit_to_loops(kernel := _kind(group).around(group))
            kernel.scratch = 0
            if isinstance(kernel, gpu.Gemm) and not isinstance(op := kernel.multiplying, nn.PackedMatMul):
                kernel.half = (self.fp16 or op.tensor.dtype == F16) and _has_half_weights(op)
            kernel.adopt(GpuModel(self.compute_units, self.max_group).schedules(kernel)[0])


def _kind(group: list[Op]) -> type[gpu.GpuKernel]:
    for op in group:
        match op:
            case nn.Conv() | nn.Pool() if gpu.slides_by_channel(op):
                return gpu.Window if op.is_channels_last or op.window.kernel[-1] <= _WIDEST_UNROLLED_WINDOW else gpu.Map
            case nn.Conv() | nn.MatMul():
                return gpu.Gemm
            case nn.PackedMatMul():
                return gpu.Packed
            case nn.CacheAttention():
                return gpu.Attention
            case nn.Scatter():
                return gpu.Append
            case _ if shared_row(op):
                return gpu.Rows
    return gpu.Map


def _has_half_weights(op: nn.Conv | nn.MatMul) -> bool:
    weights = nn.constant_of(op.weight) if op.tensor.dtype.kind == "f" else None
    return weights is not None and bool(np.abs(weights).max() <= np.finfo(F16).max)


def _store_layers_as_halves(found: list[list[Op]]) -> None:
    """Stores the tensors between layers as float16. Masks and logits, which may be huge, stay float32."""
    group_of = {op: group for group in found for op in group}

    def is_layer(group: list[Op]) -> bool:
        return any(isinstance(op, nn.Conv | nn.MatMul | nn.Pool) for op in group)

    for group in filter(is_layer, found):
        value, readers = group[-1].value, users(group[-1].value)
        if tensor(value).dtype != F32 or not all(is_layer(group_of.get(reader, [])) for reader in readers):
            continue
        narrow = nn.Cast(value, tensor(value).with_dtype(F16))
        replace(nn.Builder.before(group[-1]), anchor=group[-1].next_op).insert(narrow)
        group.append(narrow)
        for reader in readers:
            (wide,) = nn.Builder.before(reader).insert(widen := nn.Cast(narrow.value, tensor(value)))
            reader.operands = [wide if operand is value else operand for operand in reader.operands]
            group_of[reader].insert(group_of[reader].index(reader), widen)
