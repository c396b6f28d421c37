"""`cpu.micro_pool`: maxima and sums of several channels at a time, with the loop generator's scalar epilogue."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from intarsia.codegen.indexing import moved, ravel
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.literals import c_literal, c_type
from intarsia.codegen.loops import Elements
from intarsia.codegen.loops.generator import finish
from intarsia.codegen.loops.products import average, tap_ranges, taps
from intarsia.codegen.loops.scalars import call
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.stages import Stages
from intarsia.dialects.types import DTYPE_NAMES, I32, I64


def generate(kernel: cpu.MicroPool, source: KernelSource) -> None:
    (stage,), elements = Stages.of(kernel.block).stages, Elements(source)
    op, x = stage.anchor, cpu.MicroPool.pooled(stage.anchor)
    assert isinstance(op, nn.Pool | nn.Reduce) and x is not None
    source.include("micro/include/pool.h")
    *outer, channels = op.tensor.static_shape
    widest = 16 // tensor(x).dtype.itemsize if op.combine == "max" else 8
    width = next(width for width in range(widest, 0, -4) if channels % width == 0)
    with source.loops(outer) as pixel:
        ranges = tap_ranges(source, op.window, tensor(x).shape[1:-1], pixel[1:]) if isinstance(op, nn.Pool) else []
        with source.loop(0, channels, width) as first:
            window, totals = _window(source, op, x, (*pixel, first), ranges), source.fresh()
            if op.combine == "max" and not stage.followers:
                place = source.index(ravel((*pixel, first), op.tensor.shape))
                _maxima(source, x, window, width, f"{source.result(0)} + ({place})")
                return
            source.line(f"{c_type(tensor(x).dtype if op.combine == 'max' else I32)} {totals}[{width}];")
            (_maxima if op.combine == "max" else _sums)(source, x, window, width, totals)
            with source.loop(0, width) as lane:
                text = _result(source, op, x, f"{totals}[{source.index(lane)}]", ranges)
                finish(stage, elements, (*pixel, first + lane), text, {kernel.outputs[0]: [source.result(0)]})


@contextmanager
def _window(
    source: KernelSource, op: nn.Pool | nn.Reduce, x: Value, first: Shape, ranges: list[tuple[Dim, Dim]]
) -> Iterator[str]:
    """Loops over the inputs of the result at `first`, and yields the address of each."""

    def address(index: Shape) -> str:
        return f"{source.pointer(x)} + ({source.index(ravel(index, tensor(x).shape))})"

    if isinstance(op, nn.Pool):
        with taps(source, op.window, first[1:-1], ranges) as (_, place):
            yield address((first[0], *place, first[-1]))
    else:
        with source.loops([size if axis in op.axes else 1 for axis, size in enumerate(tensor(x).shape)]) as along:
            yield address(moved(first, along))


def _maxima(source: KernelSource, x: Value, window: AbstractContextManager[str], width: int, target: str) -> None:
    dtype = tensor(x).dtype
    lowest = np.full(4 // dtype.itemsize, np.iinfo(dtype).min, dtype).view(I32)[0]
    peaks, size = source.variable("micro_peaks", f"micro_lowest({c_literal(lowest, I32)})"), dtype.itemsize
    with window as address:
        source.line(f"{peaks} = micro_raise({peaks}, {address}, {width * size}, {size});")
    source.line(f"micro_store_peaks({target}, {peaks}, {width * size});")


def _sums(source: KernelSource, x: Value, window: AbstractContextManager[str], width: int, target: str) -> None:
    source.line(f"micro_words {(sums := source.fresh())}[{width} / MICRO_LANES];")
    source.line(f"MICRO_EACH({width} / MICRO_LANES) {sums}[i] = micro_splat(0);")
    with window as address:
        source.line(f"micro_sum_{DTYPE_NAMES[tensor(x).dtype]}({sums}, {address}, {width});")
    source.line(f"micro_store_sums({target}, {sums}, {width});")


def _result(source: KernelSource, op: nn.Pool | nn.Reduce, x: Value, total: str, ranges: list[tuple[Dim, Dim]]) -> str:
    if isinstance(op, nn.Pool):
        return total if op.combine == "max" else average(op, source, total, I32, ranges)
    terms = dims.upper(dims.product(tensor(x).shape[axis] for axis in op.axes))
    return call("sub", I32, total, c_literal(np.array(terms * tensor(x).zero, I64).astype(I32).item(), I32))
