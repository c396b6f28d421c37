"""Holds what the product and depthwise kernels share: reading samples, initializing accumulators, and the epilogue."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from intarsia.codegen.guards import unproved, within
from intarsia.codegen.indexing import ravel, unravel
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.vector.buffers import Vector
from intarsia.codegen.vector.lanes import Body, Lanes
from intarsia.codegen.vector.product import finish, sum_reach
from intarsia.codegen.vector.tasks import begin
from intarsia.dialects import dsp, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import I32, I64, U16, Array


@dataclass(frozen=True)
class Sums:
    body: Body
    op: nn.Conv | nn.MatMul
    layer: dsp.Layer
    format: str
    """The `sample_format` of windows.h."""
    initial: Array
    """Each output's initial accumulator: its bias, minus the contribution of the samples' zero point."""
    reach: int

    @staticmethod
    def begin(kernel: dsp.Multiplying, source: KernelSource) -> Sums:
        begin(source, kernel, 1)
        source.include("dsp/include/windows.h")
        op, layer = kernel.anchor, kernel.layer
        x, weights = tensor(layer.samples), layer.weights.reshape(len(layer.weights), -1)
        zero = x.zero - 2**15 * (x.dtype == U16)
        fields = f"{x.dtype.itemsize}, {4 // layer.per_step}, {int(x.dtype.kind == 'i')}, {zero}"
        bias = None if op.bias is None else nn.constant_of(op.bias)
        bias = np.zeros(len(weights), I32) if bias is None else bias
        initial = (bias - zero * weights.sum(1, I64)).astype(I32)
        return Sums(
            Body.of(kernel, source), op, layer, source.define("sample_format", f"{{{fields}}}"), initial, sum_reach(op)
        )

    def row(self, image: Dim, place: Shape, length: int) -> str:
        """Returns C for the `sample_row` of `length` samples at `place`. The row is empty if it lies in the padding."""
        source, shape = self.body.source, self.layer.shape[: 1 + len(place)]
        tests = [f"{source.index(a)} <= {source.index(b)}" for a, b in unproved(within(place, shape[1:]))]
        start, inside = source.index(ravel((image, *place), shape) * length), " && ".join(tests) or "1"
        return f"row_at({self.format}, {source.pointer(self.layer.samples)}, {start}, {inside} ? {length} : 0)"

    def finish(self, lanes: Lanes, first: Dim, total: str) -> None:
        """Runs the epilogue on a vector of accumulators, whose first lane is element `first` of the result."""
        index = unravel(first + lanes.lane, self.op.tensor.shape)
        finish(lanes, self.op, index, Vector(total, 0, -self.reach, self.reach), has_bias=True)
