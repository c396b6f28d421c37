"""Generates `cpu.sparse`. It marks the nonzero activations of a block once, and then multiplies them by each panel."""

from __future__ import annotations

from intarsia.codegen.cpu.matmul import CACHED_WEIGHT_BYTES, result_index, shares
from intarsia.codegen.guards import guard, unproved, within
from intarsia.codegen.indexing import ravel
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.vector.lanes import Body
from intarsia.codegen.vector.nests import smaller
from intarsia.codegen.vector.product import ProductEmitter, Runs, finish
from intarsia.codegen.vector.tasks import scratch
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim


def generate(kernel: cpu.Sparse, source: KernelSource) -> None:
    source.include("cpu/include/sparse.h")
    body, op, buffers, text = Body.of(kernel, source), kernel.anchor, scratch(source, kernel), source.index
    problem, matrix, channels = cpu.problem_of(op), cpu.centred_weights(op), tensor(op.x).shape[-1]
    assert matrix is not None
    product = ProductEmitter.packed(body, kernel, op, matrix[:, None], Runs(problem.depth, 0))
    weights, found = product.weights, source.define("stretch *", f"(stretch *){buffers['found']}")
    depth = f"(product_depth){{{text(problem.depth // channels)}, {text(channels)}, {kernel.stretch}}}"

    for _, rows, columns in shares(source, kernel, problem):
        with source.loop(*rows, kernel.block_rows) as top:
            count = source.let(smaller(source, top + kernel.block_rows, rows[1]) - top)
            with source.loop(0, count) as slot:
                _find_nonzeros(source, kernel, top + slot, f"{found} + ({text(slot)})", f"{text(count)}, {depth}")
            for panel in product.panels(*columns):
                bias = f"{weights.bias} + ({text(panel.column)})" if weights.bias else "NULL"
                first = f"{weights.pointer} + ({text(4 * panel.column * problem.depth)})"
                stretch_bytes = 4 * kernel.stretch * panel.vectors * kernel.lanes
                pace = dims.ceil_div(stretch_bytes, kernel.block_rows) * (matrix.nbytes > CACHED_WEIGHT_BYTES)
                source.line(
                    f"multiply_nonzeros((vf *){buffers['sums']}, {text(count)}, {panel.vectors}, {bias}, {found}, "
                    f"{depth}, {first}, {pace});"
                )
                with source.loop(0, count) as slot:
                    sums = source.define("const vf *", f"(const vf *){buffers['sums']} + {text(slot * panel.vectors)}")
                    for _, column, lanes, total in product.each_sum(sums, 1, panel):
                        finish(lanes, op, result_index(op, 0, top + slot, column), total, has_bias=True)


def _find_nonzeros(source: KernelSource, kernel: cpu.Sparse, row: Dim, found: str, layout: str) -> None:
    """Fills in the stretches of one row of the product. Those of a tap that lies in the padding are empty."""
    op, x = kernel.anchor, tensor(kernel.anchor.x)

    def find(tap: Dim, start: Dim | None) -> None:
        pixel = "NULL" if start is None else f"{source.pointer(op.x)} + ({source.index(start)})"
        source.line(f"find_nonzeros({found}, {layout}, {source.index(tap)}, {pixel});")

    if isinstance(op, nn.MatMul) or cpu.is_pointwise(op):
        find(0, row * x.shape[-1])
        return
    image, *place = source.unravel(row, op.tensor.shape[:-1])
    with source.loops(op.window.kernel) as tap:
        seen = op.window.input_index(place, tap)
        inside = unproved(within(seen, x.shape[1:-1])) if any(op.before + op.after) else []
        with guard(source, *inside):
            find(ravel(tap, op.window.kernel), ravel((image, *seen, 0), x.shape))
        if inside:
            with source.block("else"):
                find(ravel(tap, op.window.kernel), None)
