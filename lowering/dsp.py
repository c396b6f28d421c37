"""Lowers `nn` to HVX kernels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from xdsl.ir import Block, Operation

from intarsia.dialects import cpu, dims, dsp, nn
from intarsia.dialects.base import Op, Value, ops
from intarsia.dialects.types import I32
from intarsia.lowering.portable import fit_to_loops, functions_of, is_view
from intarsia.lowering.vector.machine import Machine
from intarsia.lowering.vector.memory import allot_memory
from intarsia.lowering.vector.schedules import map_or_sweep
from intarsia.passes.base import Pass
from intarsia.passes.fuse import groups
from intarsia.passes.rewriting import erase_dead, rewrite

_MACHINE = Machine(lanes=dsp.LANES, registers=32, fused=False, byte_multiply="u8_dot")
_EPILOGUE_STEPS = 12
"""Rescaling and storing a vector takes about as long as this many steps of a product."""
_BLOCK_BYTES = 64 * 1024
"""A block of rows and a panel of weights share the L2 cache, which is what HVX loads from."""
_WIDEST_PANEL = 4


@dataclass(frozen=True)
class ConvertNnToDsp(Pass):
    """Puts each group of integer ops in an HVX kernel, or on the scalar core if it has no vector form."""

    name = "convert-nn-to-dsp"

    def run(self, root: Operation) -> None:
        for function in functions_of(root, "dsp"):
            rewrite(function, [_compute_in_words])
            _lower(function.block)


def _compute_in_words(op: nn.Add | nn.Sub | nn.Mul | nn.Neg | nn.Abs, b: nn.Builder) -> Value | None:
    """Widens narrow integer arithmetic to 32 bits. The low bits wrap around just as the narrow type would."""
    of = op.tensor
    if of.dtype.kind not in "iu" or of.dtype.itemsize >= 4:
        return None
    return b.cast(b.apply(type(op), *(b.cast(operand, I32) for operand in op.operands)), of.dtype, of.quant)


def _lower(block: Block) -> None:
    widenings = _widen_at_each_product(block)
    taken = set(widenings.values())
    for fused in groups(block):
        group = [each for op in fused if op not in taken for each in (widenings.get(op), op) if each]
        if group and isinstance(group[0], nn.NnOp) and not is_view(group):
            _wrap(group)


def _widen_at_each_product(block: Block) -> dict[Op, Op]:
    """Gives each 16-bit product its own copy of the op that widens its samples, to take into its kernel."""
    widenings: dict[Op, Op] = {}
    for op in ops(block):
        if isinstance(op, nn.Conv | nn.MatMul) and (layer := dsp.Layer.of(op)) and layer.samples is not op.x:
            shared = op.x.owner
            assert isinstance(shared, Op)
            block.insert_op_before(own := shared.clone(), op)
            op.operands[0], widenings[op] = own.value, own
            erase_dead([shared])
    return widenings


def _wrap(group: list[Op]) -> None:
    if all(map(dsp.has_vector_form, group)):
        kind, schedule = _schedule(group)
        allot_memory(kind.around(group, lanes=dsp.LANES, **schedule))
        return
    product = next((op for op in group if isinstance(op, nn.Conv | nn.MatMul) and dsp.has_vector_form(op)), None)
    if product is None:
        fit_to_loops(dsp.Loops.around(group))
        return
    core = [op for op in group if op is product or (op.value is product.x and dsp.samples_of(product) is not op.value)]
    rest = [op for op in group if op not in core]
    _wrap(core)  # Vectorizing the product matters more than fusing it.
    _wrap(rest)


def _schedule(group: list[Op]) -> tuple[type[dsp.Hvx], dict[str, Any]]:
    for op in group:
        if isinstance(op, nn.Conv | nn.MatMul) and (layer := dsp.Layer.of(op)):
            # A signal of few channels fills the lanes better along time.
            is_narrow_signal = layer.window.kernel[0] == 1 and layer.groups <= dsp.LANES // 4
            if isinstance(op, nn.Conv) and dsp.suits_depthwise(op) and not is_narrow_signal:
                return dsp.Depthwise, {"multiply": layer.multiply}
            return dsp.Product, _tiling(layer)
        if not isinstance(op, nn.Resize) or op.tensor.static_shape[-1] >= dsp.LANES:
            continue
        if (windows := dsp.windows_of(op)) <= dsp.MAX_WINDOWS:
            return dsp.Resize, {"windows": windows}
    schedule = map_or_sweep(group, _MACHINE)
    return dsp.Sweep if schedule.kind is cpu.Sweep else dsp.Map, dict(schedule.parameters)


def _tiling(layer: dsp.Layer) -> dict[str, Any]:
    *lines, width, outputs = layer.result_shape
    choices = range(1, max(min(dsp.LANES // outputs, width), 1) + 1)
    pixels = min(choices, key=lambda count: dims.ceil_div(width, count) * (layer.steps(count) + _EPILOGUE_STEPS))
    rows, vectors = math.prod(lines) * dims.ceil_div(width, pixels), dims.ceil_div(outputs, layer.batches * dsp.LANES)
    panel = max(size for size in range(1, _WIDEST_PANEL + 1) if vectors % size == 0 or size == 2 < vectors)
    height = min(rows, 8, dsp.MAX_SUMS // panel)
    tiles = 1 if panel == vectors else max(_BLOCK_BYTES // (4 * layer.steps(pixels) * height), 1)
    block_rows = min(tiles, dims.ceil_div(rows, height)) * height
    return {"multiply": layer.multiply, "tile": (height, panel), "pixels": pixels, "block_rows": block_rows}
