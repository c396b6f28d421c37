"""Which `nn` ops can be computed a vector at a time, in lanes of 32 bits."""

from __future__ import annotations

from intarsia.dialects import nn
from intarsia.dialects.base import Op, tensor
from intarsia.dialects.nn.long_sums import needs_wide_sums
from intarsia.dialects.types import BOOL, F32, I8, I16, I32, I64, U8, U16

LANE_TYPES = (F32, BOOL, I8, U8, I16, U16, I32)

_ON_FLOATS = (nn.Div, nn.Sqrt, nn.Exp, nn.Tanh, nn.Erf, nn.Sigmoid, nn.Gelu, nn.Floor, nn.Round)
_ON_WORDS = (nn.Add, nn.Sub, nn.Mul, nn.Neg, nn.Abs)
_ON_ANY = (
    *(nn.Clamp, nn.Max, nn.Min, nn.Select, nn.Equal, nn.And, nn.Or, nn.Xor, nn.Cast, nn.Dequantize, nn.Rescale),
    *(nn.Table, nn.Reshape, nn.Transpose, nn.Broadcast, nn.Slice, nn.Concat, nn.Softmax, nn.LayerNorm, nn.Attention),
)


def vectorizes(op: Op) -> bool:
    if isinstance(op, nn.Constant | nn.Yield):
        return True
    read, written = [tensor(value) for value in op.operands], [tensor(value) for value in op.results]
    if any(of.size == 0 for of in read + written) or any(of.dtype not in LANE_TYPES for of in read):
        return False
    if needs_wide_sums(op):
        return False
    if isinstance(op, nn.ArgReduce):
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
        case nn.Pad():
            return op.mode == "constant"
        case nn.Quantize():
            return op.tensor.dtype != I32
        case nn.Less() | nn.LessEqual():
            return dtype != BOOL
        case nn.Not():
            return dtype == BOOL
    if isinstance(op, _ON_WORDS):
        return dtype in (F32, I32)
    return dtype == F32 if isinstance(op, _ON_FLOATS) else isinstance(op, _ON_ANY)
