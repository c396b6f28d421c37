"""Vector kernels. Each holds the `nn` ops that it computes, and its schedule as parameters."""

from intarsia.dialects.base import dialect_of
from intarsia.dialects.cpu.cache import AttendCache
from intarsia.dialects.cpu.chain import Chain, Ring, convolved, has_few_channels, needs_ring, rings_of
from intarsia.dialects.cpu.kernels import (
    Attention,
    Conv,
    Depthwise,
    Loops,
    Map,
    MatMul,
    Sweep,
    Tiled,
    Vectorized,
    Winograd,
    is_pointwise,
    round_up,
    suits_winograd,
)
from intarsia.dialects.cpu.micro import Micro
from intarsia.dialects.cpu.products import (
    MULTIPLY_STEPS,
    Multiply,
    MultiplyStep,
    Operands,
    Problem,
    centred_weights,
    fits_int8,
    pair_excess,
    problem_of,
    sum_bounds,
)
from intarsia.dialects.cpu.vectorizable import LANE_TYPES, vectorizes

__all__ = [
    "DIALECT",
    "LANE_TYPES",
    "MULTIPLY_STEPS",
    "AttendCache",
    "Attention",
    "Chain",
    "Conv",
    "Depthwise",
    "Loops",
    "Map",
    "MatMul",
    "Micro",
    "Multiply",
    "MultiplyStep",
    "Operands",
    "Problem",
    "Ring",
    "Sweep",
    "Tiled",
    "Vectorized",
    "Winograd",
    "centred_weights",
    "convolved",
    "fits_int8",
    "has_few_channels",
    "is_pointwise",
    "needs_ring",
    "pair_excess",
    "problem_of",
    "rings_of",
    "round_up",
    "suits_winograd",
    "sum_bounds",
    "vectorizes",
]

DIALECT = dialect_of("cpu", globals().values())
