"""Generates `dsp.resize`, whose lanes run along a whole row, across pixels and channels alike."""

from __future__ import annotations

import numpy as np

from intarsia.codegen.indexing import unravel
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.vector.buffers import Vector, limits
from intarsia.codegen.vector.lanes import Body
from intarsia.codegen.vector.nests import smaller
from intarsia.codegen.vector.tasks import begin
from intarsia.dialects import dsp, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.types import I16, I32, Array

_ONE = 1024


def generate(kernel: dsp.Resize, source: KernelSource) -> None:
    begin(source, kernel, 1)
    source.include("dsp/include/windows.h")
    body, op, text = Body.of(kernel, source), kernel.find(nn.Resize), source.index
    (images, height, width, channels), (_, lines, pixels, _) = op.tensor.static_shape, tensor(op.x).static_shape
    picks, (low, high) = dsp.picks_of(op), limits(op.tensor.dtype)
    starts, (tops, bottoms, downs) = picks.min((1, 2)), op.samples(0)
    acrosses = np.resize(np.repeat(op.samples(1)[2], channels), picks.shape[:2])

    with source.loops((images, height, len(picks))) as (image, row, vector):

        def entry(table: Array, position: str) -> str:
            return f"{source.constant(table.astype(I32))}[{position}]"

        def halves(table: Array) -> str:
            pairs = source.constant(table.astype(I16).view(I32))
            return f"load_int32({pairs} + {text(vector * dsp.LANES)}, LANES)"

        def pairs(line: Array) -> str:
            """Returns C for each lane's two samples, offset to be unsigned."""
            start = f"({text(image * lines)} + {entry(line, text(row))}) * {pixels * channels}"
            pointer = f"{source.pointer(op.x)} + {start} + {entry(starts, text(vector))}"
            return f"pick_pairs({pointer}, {kernel.windows}, {halves(picks - starts[:, None, None])}, {int(low < 0)})"

        if op.mode == "nearest":
            result = Vector(f"({pairs(tops)} & 255)", low, low, high)
        else:
            weights, down = halves(np.stack([_ONE - acrosses, acrosses], -1)), entry(downs, text(row))
            top, bottom = (f"vi_dot_i16(vi_splat(0), {pairs(line)}, {weights})" for line in (tops, bottoms))
            total = source.define("vi", f"{top} * ({_ONE} - {down}) + {bottom} * {down} + {low + op.offset << 20}")
            result = Vector(f"(({total} + {2**19} + ({total} >> 31)) >> 20)", -op.offset, low, high)
        lanes = body.lanes(smaller(source, width * channels - vector * dsp.LANES, dsp.LANES))
        lanes.finish((image, row, *unravel(vector * dsp.LANES + lanes.lane, (width, channels))), op.value, result)
