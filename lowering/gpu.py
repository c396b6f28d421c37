"""From `nn` to OpenCL kernels, on images with their channels first, so that neighbouring items read neighbours."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xdsl.ir import Block, Operation

from intarsia.dialects import dims, gpu, nn
from intarsia.dialects.base import Op, tensor
from intarsia.dialects.dataflow import users
from intarsia.dialects.types import F16, F32
from intarsia.lowering.portable import fit_to_loops, functions_of, is_view
from intarsia.passes.base import Pass
from intarsia.passes.decompose import Decompose
from intarsia.passes.fuse import groups
from intarsia.passes.layout import Layout

_TILES = ((64, 64), (32, 64), (64, 32), (16, 64), (32, 32), (16, 32), (32, 16), (8, 32), (16, 16), (4, 32), (4, 16))
"""The larger a tile, the fewer loads for each product; the smaller, the more groups to keep a device busy."""
_GROUPS_FOR_A_UNIT = 2
_ITEMS_FOR_A_UNIT = 512
_SHORTEST_ROW = 16
_LONGEST_SERIAL_SUM = 256
_WIDEST_UNROLLED_WINDOW = 11


@dataclass(frozen=True)
class ConvertNnToGpu(Pass):
    """Gives each group of ops an OpenCL kernel, tiled to fill `compute_units`. `fp16` halves layers' data."""

    name = "convert-nn-to-gpu"
    compute_units: int = 16
    fp16: bool = False

    def run(self, root: Operation) -> None:
        for function in functions_of(root, "gpu"):
            Decompose(("attention",)).run(function)
            Layout("nchw").run(function)
            self._lower(function.block)

    def _lower(self, block: Block) -> None:
        found = [group for group in groups(block) if isinstance(group[0], nn.NnOp) and not is_view(group)]
        if self.fp16:
            _store_layers_as_halves(found)
        for group in found:
            kind, schedule = self._schedule(group)
            fit_to_loops(kernel := kind.around(group, **schedule))
            if isinstance(kernel, gpu.Map) and gpu.is_vectorizable(kernel):
                kernel.vector = 4 if self._fills_device(dims.upper(kernel.tensor.size) // gpu.QUAD) else 1

    def _fills_device(self, items: int) -> bool:
        return items >= _ITEMS_FOR_A_UNIT * self.compute_units

    def _schedule(self, group: list[Op]) -> tuple[type[gpu.GpuKernel], dict[str, Any]]:
        for op in group:
            if isinstance(op, nn.Conv | nn.Pool) and gpu.slides_by_channel(op):
                if op.window.kernel[-1] <= _WIDEST_UNROLLED_WINDOW:
                    return gpu.Window, {"width": self._width(op)}
            elif isinstance(op, nn.Conv | nn.MatMul):
                return gpu.Gemm, self._tiling(gpu.Product.of(op)) | {"half": self.fp16 and _has_half_weights(op)}
            elif length := _shared_row(op):
                return gpu.Rows, {"group": min(max(1 << (length // gpu.QUAD).bit_length() - 1, 32), gpu.MAX_GROUP)}
        return gpu.Map, {}

    def _width(self, op: nn.Conv | nn.Pool) -> int:
        size, pixels = dims.upper(op.tensor.size), dims.upper(op.split(op.tensor.shape)[1][-1])
        return next((width for width in (4, 2) if pixels >= width and self._fills_device(size // width)), 1)

    def _tiling(self, product: gpu.Product) -> dict[str, Any]:
        def cost(tile: tuple[int, int]) -> int:
            """The elements that are loaded for each term, as if idle units loaded too."""
            return max(math.prod(product.grid(tile)), _GROUPS_FOR_A_UNIT * self.compute_units) * sum(tile)

        rows, columns = min(_TILES, key=cost)
        splits = 1
        while 2 * splits * rows * columns <= gpu.MAX_GROUP * gpu.QUAD**2 and 16 * splits <= min(product.terms, 128):
            splits *= 2
        return {"tile": (rows, columns), "depth": min(max(8 * splits, 16), 64), "splits": splits}


def _shared_row(op: Op) -> int:
    """The length of an op's rows, if they are better shared by a work group than left to one item."""
    match op:
        case nn.Reduce(axes=axes):
            pass
        case nn.Softmax(axis=axis):
            axes = (axis,)
        case nn.LayerNorm():
            axes = (op.tensor.rank - 1,)
        case _:
            return 0
    shape = tensor(op.x).static_shape
    length = math.prod(shape[axis] for axis in axes)
    is_innermost = math.prod(shape[max(axes, default=0) + 1 :]) == 1
    return length if length >= (_SHORTEST_ROW if is_innermost else _LONGEST_SERIAL_SUM) else 0


def _has_half_weights(op: nn.Conv | nn.MatMul) -> bool:
    weights = nn.constant_of(op.weight)
    return weights is not None and bool(np.abs(weights).max() <= np.finfo(F16).max)


def _store_layers_as_halves(found: list[list[Op]]) -> None:
    """Narrows what one layer hands to another. Masks and logits, which may be huge, stay as they are."""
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
