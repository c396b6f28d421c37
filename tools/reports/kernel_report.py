"""Reports each kernel of a native region, with the work that a profile compares its time against."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Function, tensor
from intarsia.dialects.cpu.row_patches import PATCH
from intarsia.dialects.kernel import Kernel
from intarsia.tools.reports.report_format import ON_AMX, KernelReport


def kernel_reports(region: Function, positions: Mapping[str, int]) -> list[KernelReport]:
    """Reports a region's kernels. `positions` maps each layer's name to its index among the report's ops."""
    return [_report(kernel, positions) for kernel in cpu.launched(region.block)]


def _winograd_factors(kernel: object) -> tuple[float, int]:
    """Returns the factor by which a kernel grows its weights, and the outputs that share each multiplication."""
    if isinstance(kernel, cpu.Winograd1d):
        patches = kernel.patches
        return patches.planes * patches.pieces / patches.signal.taps, PATCH
    if isinstance(kernel, cpu.Conv) and (row := kernel.patches):
        return sum(row.depths) / (row.conv.window.kernel[1] * row.channels), PATCH
    return ((kernel.patch + 2) ** 2 / 9, kernel.patch**2) if isinstance(kernel, cpu.Winograd) else (1, 1)


def winograd_growth(kernel: object) -> int:
    """Gives the bytes by which the filters that a kernel stores are larger than the model's."""
    spread, outputs = _winograd_factors(kernel)
    transforms_itself = isinstance(kernel, cpu.Winograd) and kernel.filter_steps
    if not isinstance(kernel, cpu.Tiled) or outputs == 1 or transforms_itself:
        return 0
    weight = tensor(kernel.find(nn.Conv).weight)
    stored = dims.upper(weight.size) * cpu.MULTIPLY_STEPS[kernel.multiply].activations.itemsize
    return round(stored * spread) - weight.max_bytes


def _report(kernel: Kernel, positions: Mapping[str, int]) -> KernelReport:
    inside = [op for op in kernel.walk() if isinstance(op, nn.NnOp) and not isinstance(op, nn.Yield)]
    multiplies, weight_bytes = Counter[str](), 0
    for op in inside:
        if isinstance(op, nn.Conv | nn.MatMul | nn.PackedMatMul | nn.Attention | nn.CacheAttention):
            home = op.parent_op()
            spread, outputs = _winograd_factors(home)
            multiply = home.multiply if isinstance(home, cpu.Tiled | cpu.Depthwise | cpu.PackedMatMul) else "f32"
            multiplies[multiply + ON_AMX * getattr(home, "amx", False)] += round(dims.upper(op.macs) * spread / outputs)
            constants = (tensor(value).max_bytes for value in op.operands if nn.constant_of(value) is not None)
            weight_bytes += sum(constants) + winograd_growth(home)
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
