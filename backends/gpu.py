"""Any GPU that has OpenCL 1.2."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from intarsia.codegen.artifact import Blob, Entry
from intarsia.codegen.gpu.blob import serialize
from intarsia.codegen.tables import Tables
from intarsia.dialects import dims, nn
from intarsia.dialects.base import Function, tensor, touched
from intarsia.dialects.dataflow import reads
from intarsia.dialects.nn.long_sums import needs_wide_sums
from intarsia.dialects.types import F64
from intarsia.lowering.gpu import ConvertNnToGpu
from intarsia.passes.backend import Backend, Declined, Reason, needs_static_shapes
from intarsia.passes.fuse import groups
from intarsia.support.errors import OptionError

_LAYERS = (nn.Conv, nn.MatMul, nn.Attention, nn.Pool, nn.Resize)
_OTHERS = (nn.Elementwise, nn.Movement, nn.Iota, nn.Reduce, nn.ArgReduce, nn.Accumulate, nn.Softmax, nn.LayerNorm)
_MAX_ELEMENTS = 1 << 30
"""Indices have 32 bits, and a tile may reach past the end."""
_MAX_OPERANDS = 56
"""A kernel may have 1024 bytes of arguments, and an operand takes 16. Its result and its tables need some."""


def _kind(op: nn.NnOp) -> Reason | None:
    return None if isinstance(op, _LAYERS + _OTHERS) else Reason("unsupported", f"it has no kernel for {op.kind}")


def _types(op: nn.NnOp) -> Reason | None:
    if isinstance(op, nn.Rescale) or any(each.quant for each in touched(op)):
        return Reason("quantization", "it is quantized, and the kernels are for floats", "compile the float model")
    if any(each.dtype == F64 for each in touched(op)):
        return Reason("type", "it is in float64, which few GPUs have", "export the model in float32")
    if isinstance(op, _LAYERS) and op.tensor.dtype.kind != "f":
        return Reason("type", f"it is in {op.tensor.dtype}, and the {op.kind} kernel is for floats")
    return None


def _sizes(op: nn.NnOp) -> Reason | None:
    if not all(0 < dims.upper(each.size) <= _MAX_ELEMENTS for each in touched(op)):
        return Reason("unsupported", f"a tensor is empty, or has over {_MAX_ELEMENTS} elements")
    if needs_wide_sums(op):
        return Reason("type", "its sums are so long that they need float64, which few GPUs have")
    if len(set(op.operands)) > _MAX_OPERANDS:
        return Reason("unsupported", f"it has over {_MAX_OPERANDS} operands")
    return None


def _indices(op: nn.NnOp) -> Reason | None:
    if isinstance(op, nn.Gather):
        indices, size = nn.constant_of(op.indices), tensor(op.x).static_shape[op.axis]
        if indices is not None and -size <= int(indices.min()) <= int(indices.max()) < size:
            return None
    if isinstance(op, nn.Gather | nn.WrapIndex):
        return Reason("unsupported", "its indices must be checked as it runs, which only the host reports")
    return None


_RULES: Sequence[Callable[[nn.NnOp], Reason | None]] = (_kind, _types, needs_static_shapes, _sizes, _indices)


@dataclass(frozen=True, kw_only=True)
class Gpu(Backend):
    name = space = "gpu"
    layout = "nchw"

    fp16: bool = False
    """Keeps layers' weights and results in half precision."""
    compute_units: int = 16
    """How many the device has, roughly. With more, work is cut into smaller tiles."""

    def __post_init__(self) -> None:
        if self.compute_units < 1:
            raise OptionError(f"The option gpu.compute_units cannot be {self.compute_units}. Give 1 or more.")

    def decline(self, op: nn.NnOp) -> Reason | None:
        return next((reason for rule in _RULES if (reason := rule(op))), None)

    def lower(self, region: Function) -> None:
        for group in groups(region.block):
            if len({value for op in group for value in reads(op) if value.owner not in group}) > _MAX_OPERANDS:
                raise Declined(Reason("unsupported", f"a fused kernel would have over {_MAX_OPERANDS} operands"))
        ConvertNnToGpu(self.compute_units, self.fp16).run(region)

    def serialize(self, regions: Sequence[Function], tables: Tables) -> list[Entry]:
        blob = Blob(self.space, serialize(regions, tables))
        return [Entry(blob, index) for index in range(len(regions))]


BACKEND = Gpu
