"""What the report says of each kernel of a native region: the work that a profile holds its time against."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Function, ops, tensor
from intarsia.dialects.kernel import Kernel
from intarsia.tools.reports.report_format import KernelReport


def kernel_reports(region: Function, positions: Mapping[str, int]) -> list[KernelReport]:
    """`positions` gives the place of each layer's name among the report's ops."""
    return [_report(op, positions) for op in ops(region.block) if isinstance(op, Kernel)]


def _report(kernel: Kernel, positions: Mapping[str, int]) -> KernelReport:
    inside = [op for op in kernel.walk() if isinstance(op, nn.NnOp) and not isinstance(op, nn.Yield)]
    multiplies, weight_bytes = Counter[str](), 0
    for op in inside:
        if isinstance(op, nn.Conv | nn.MatMul | nn.PackedMatMul | nn.Attention | nn.CacheAttention):
            home = op.parent_op()
            patch = home.patch if isinstance(home, cpu.Winograd) else 0
            spread = (patch + 2) ** 2 / 9 if patch else 1  # how Winograd grows the weights
            multiply = home.multiply if isinstance(home, cpu.Tiled | cpu.Depthwise | cpu.PackedMatMul) else "f32"
            multiplies[multiply] += round(dims.upper(op.macs) * spread / max(patch, 1) ** 2)
            constants = (tensor(value).max_bytes for value in op.operands if nn.constant_of(value) is not None)
            weight_bytes += round(sum(constants) * spread)
    written = sum(tensor(value).max_bytes for value in kernel.results)
    reads_little = any(isinstance(op, nn.Gather | nn.Slice) for op in inside) and not multiplies
    read = sum(tensor(value).max_bytes for value in kernel.inputs)
    return KernelReport(
        name=kernel.source,
        kind=kernel.name,
        ops=[op.kind for op in inside if not isinstance(op, nn.Constant)],
        layers=sorted({positions[op.source] for op in inside if op.operands and op.source in positions}),
        multiplies=dict(multiplies),
        weight_bytes=weight_bytes,
        tensor_bytes=written + (min(read, written) if reads_little else read),
    )
