"""Any GPU that has OpenCL 1.2."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from intarsia.codegen.artifact import Blob, Entry
from intarsia.codegen.gpu.blob import serialize
from intarsia.codegen.gpu.languages import OPENCL, Language
from intarsia.codegen.tables import Tables
from intarsia.dialects import dims, gpu, nn
from intarsia.dialects.base import Function, tensor, touched
from intarsia.dialects.dataflow import reads
from intarsia.dialects.nn.long_sums import needs_wide_sums
from intarsia.dialects.types import F64, Tensor
from intarsia.lowering.gpu.convert_nn_to_gpu import ConvertNnToGpu
from intarsia.lowering.gpu.large_matrices import columns_that_fit
from intarsia.passes.backend import Backend, Declined, Reason
from intarsia.passes.fuse import groups
from intarsia.support.errors import OptionError

_LAYERS = (nn.Conv, nn.MatMul, nn.Packed, nn.Attention, nn.CacheAttention, nn.Pool, nn.Resize)
_ROWS = (nn.Reduce, nn.ArgReduce, nn.Accumulate, nn.Softmax, nn.FixedSoftmax, nn.LayerNorm)
_OTHERS = (nn.Elementwise, nn.Movement, nn.Iota, nn.Dims)
_MAX_ELEMENTS = 1 << 28
"""The largest tensor. Indices have 32 bits, and a tile may reach past the tensor's end."""
_MAX_OPERANDS = 56
"""OpenCL allows 1024 bytes of kernel arguments. An operand takes 16, and the result and tables need some too."""
_MAX_HEAD = 512
_MAX_MIB = 1024


def _kind(op: nn.NnOp) -> Reason | None:
    if isinstance(op, _LAYERS + _ROWS + _OTHERS) or (isinstance(op, nn.Scatter) and gpu.appends_words(op)):
        return None
    return Reason("unsupported", f"it has no kernel for {op.kind}")


def _types(op: nn.NnOp) -> Reason | None:
    if any(each.dtype == F64 for each in touched(op)):
        return Reason("type", "it is in float64, which few GPUs have", "export the model in float32")
    if isinstance(op, nn.Quantize) and op.tensor.dtype.itemsize > 2:
        return Reason("type", "rounding to 32 bits needs float64, which few GPUs have")
    if isinstance(op, nn.Conv | nn.MatMul) and op.tensor.dtype.itemsize > 4:
        return Reason("type", f"it is in {op.tensor.dtype}, and the {op.kind} kernel sums in 32 bits")
    if needs_wide_sums(op):
        return Reason("type", "its sums are so long that they need 64 bits, which few GPUs have")
    return None


def _sizes(op: nn.NnOp) -> Reason | None:
    if not all(0 < dims.upper(each.size) <= _MAX_ELEMENTS for each in touched(op)):
        return Reason("unsupported", f"a tensor is empty, or has over {_MAX_ELEMENTS} elements")
    if len(set(op.operands)) > _MAX_OPERANDS:
        return Reason("unsupported", f"it has over {_MAX_OPERANDS} operands")
    if (
        isinstance(op, nn.CacheAttention)
        and max(dims.upper(tensor(each).shape[3]) for each in op.operands[:3]) > _MAX_HEAD
    ):
        return Reason("unsupported", f"its heads have over {_MAX_HEAD} elements")
    return None


@dataclass(frozen=True, kw_only=True)
class Gpu(Backend):
    name = space = "gpu"
    layout = "nchw"
    keeps_caches = True
    language: ClassVar[Language] = OPENCL

    keep_tensors: bool = True
    fp16: bool = False
    """Whether layers' weights and results are stored in half precision."""
    compute_units: int = 16
    """Roughly how many compute units the device has. With more, work is cut into smaller tiles."""
    max_group: int = 128
    """The most work items in a group. Many phones allow no more."""
    max_buffer_mib: int = 128
    """The largest buffer of weights. Every device with WebGPU, or with OpenCL's full profile, allows this much."""

    def __post_init__(self) -> None:
        if self.compute_units < 1:
            raise OptionError(f"The option {self.name}.compute_units cannot be {self.compute_units}. Give 1 or more.")
        if self.max_group not in (64, 128, 256):
            raise OptionError(f"The option {self.name}.max_group cannot be {self.max_group}. Give 64, 128 or 256.")
        if not 1 <= self.max_buffer_mib <= _MAX_MIB:
            raise OptionError(
                f"The option {self.name}.max_buffer_mib cannot be {self.max_buffer_mib}. Give 1 to {_MAX_MIB}."
            )

    def decline(self, op: nn.NnOp) -> Reason | None:
        return _kind(op) or _types(op) or _sizes(op) or self._weights(op)

    def _weights(self, op: nn.NnOp) -> Reason | None:
        sizes = [tensor(each).max_bytes for each in op.operands if nn.constant_of(each) is not None]
        mib = -(-(sum(sizes) if isinstance(op, nn.Packed) else max(sizes, default=0)) >> 20)
        if mib <= self.max_buffer_mib or columns_that_fit(op, self.max_buffer_mib << 20):
            return None
        remedy = f"compile with --backend-option {self.name}.max_buffer_mib={mib}" if mib <= _MAX_MIB else ""
        return Reason("capacity", f"its weights take {mib} MiB, and a buffer holds {self.max_buffer_mib}", remedy)

    def conversions(self, crossing: Tensor) -> tuple[str, ...]:
        return () if crossing.quant else super().conversions(crossing)

    def lower(self, region: Function) -> None:
        for group in groups(region.block):
            read = {value for op in group for value in reads(op) if value.owner not in group}
            if sum((array := nn.constant_of(value)) is None or array.size > 1 for value in read) > _MAX_OPERANDS:
                raise Declined(Reason("unsupported", f"a fused kernel would have over {_MAX_OPERANDS} operands"))
        ConvertNnToGpu(self.compute_units, self.fp16, self.max_group, self.max_buffer_mib << 20).lower(region)

    def serialize(self, regions: Sequence[Function], tables: Tables) -> list[Entry]:
        blob = Blob(self.space, serialize(regions, tables, self.language, self.max_buffer_mib << 20))
        return [Entry(blob, index) for index in range(len(regions))]


BACKEND = Gpu
