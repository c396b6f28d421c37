"""Says which `nn` ops can be computed a vector at a time, in lanes of 32 bits."""

from __future__ import annotations

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, tensor, touched
from intarsia.dialects.nn.long_sums import needs_wide_sums
from intarsia.dialects.types import BOOL, F16, F32, I8, I16, I32, I64, U8, U16, Tensor

LANE_TYPES = (F32, F16, BOOL, I8, U8, I16, U16, I32)

_ON_FLOATS = (nn.Div, nn.Rem, nn.Sqrt, nn.Floor, nn.Round)
_ON_WORDS = (nn.Add, nn.Sub, nn.Mul, nn.Neg, nn.Abs)
_ON_ANY = (
    *(nn.Clamp, nn.Max, nn.Min, nn.Select, nn.Equal, nn.And, nn.Or, nn.Xor, nn.Cast, nn.Dequantize, nn.Rescale),
    *(
        nn.Table,
        nn.Reshape,
        nn.Transpose,
        nn.Broadcast,
        nn.Slice,
        nn.Concat,
        nn.Pad,
        nn.Softmax,
        nn.LayerNorm,
        nn.Attention,
    ),
)


def computes_in_halves(op: Op) -> bool:
    """Says whether an op does arithmetic on float16, which kernels can only move and cast."""
    only_stores = isinstance(op, nn.Movement | nn.Cast | nn.Constant | nn.Yield | nn.Packed)
    return not only_stores and any(each.dtype == F16 for each in touched(op))


def _in_lanes(of: Tensor) -> Tensor:
    return of.with_dtype(F32) if of.dtype == F16 else of


def vectorizes(op: Op) -> bool:
    """Says whether an op has a vector form, once any arithmetic on float16 has been widened to float32."""
    if isinstance(op, nn.Constant | nn.Yield):
        return True
    if isinstance(op, nn.PackedMatMul):
        return op.tensor.size != 0
    read, written = ([_in_lanes(tensor(value)) for value in values] for values in (op.operands, op.results))
    if any(of.size == 0 for of in read + written):
        return False
    if isinstance(op, nn.Gather):
        x, indices = read
        return x.dtype in LANE_TYPES and indices.dtype in (*LANE_TYPES, I64) and dims.upper(x.shape[op.axis]) < 2**31
    if isinstance(op, nn.WrapIndex):  # Its result fits a lane, and so does what is left of an int64 in an int32.
        return read[0].dtype in (*LANE_TYPES, I64) and dims.upper(op.size) < 2**31
    if isinstance(op, nn.Cast) and (read[0].dtype, written[0].dtype) == (I64, I32):
        return True
    if any(of.dtype not in LANE_TYPES for of in read) or needs_wide_sums(op):
        return False
    if isinstance(op, nn.ArgReduce | nn.TopK):
        return op.tensor.dtype == I64 and read[0].dtype != BOOL and read[0].max_bytes < 2**31
    if not read or any(of.dtype not in LANE_TYPES for of in written):
        return False
    dtype = read[0].dtype
    match op:
        case nn.Conv() | nn.MatMul():
            known = nn.constant_of(op.weight) is not None and (isinstance(op, nn.Conv) or read[1].rank == 2)
            laid_out = isinstance(op, nn.MatMul) or op.is_channels_last
            return laid_out and (dtype == F32 or (dtype.itemsize == 1 and known))
        case nn.Pool() | nn.Resize():
            return op.is_channels_last and dtype != BOOL and (dtype == F32 or dtype.itemsize == 1)
        case nn.Reduce():
            return dtype in (F32, I32) or (op.combine in ("max", "min") and dtype != BOOL)
        case nn.Quantize():
            return op.tensor.dtype != I32
        case nn.Less() | nn.LessEqual():
            return dtype != BOOL
        case nn.Not():
            return dtype == BOOL
        case nn.Table():
            return op.tensor.dtype != F16
    if isinstance(op, _ON_WORDS):
        return dtype in (F32, I32)
    return dtype == F32 if isinstance(op, _ON_FLOATS) or nn.is_transcendental(op) else isinstance(op, _ON_ANY)
