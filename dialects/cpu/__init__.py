"""Defines the CPU's vector kernels. Each holds the `nn` ops that it computes, and its schedule as parameters."""

from intarsia.dialects.base import dialect_of
from intarsia.dialects.cpu.cache import AttendCache
from intarsia.dialects.cpu.chain import Chain, Ring, convolved, has_few_channels, needs_ring, rings_of
from intarsia.dialects.cpu.kernels import (
    NEVER_SLIDES,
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
    patch_grid,
    round_up,
    suits_crossing,
    suits_winograd,
)
from intarsia.dialects.cpu.micro import Extension, Micro, MicroMap, MicroPlan, MicroPool, MicroProduct
from intarsia.dialects.cpu.micro_layer import MicroLayer, widening, zero_of
from intarsia.dialects.cpu.packed import PackedMatMul, PackedMultiply
from intarsia.dialects.cpu.part import Part, launched
from intarsia.dialects.cpu.planar import Planar
from intarsia.dialects.cpu.products import (
    AMX_STEPS,
    AMX_TILE,
    BF16,
    LONGEST_HALF_SUM,
    MULTIPLY_STEPS,
    SPLITS_WEIGHTS,
    Multiply,
    MultiplyStep,
    Operands,
    ProductShape,
    centred_weights,
    fits_int8,
    fitting_part,
    narrowest,
    problem_of,
    sum_bounds,
)
from intarsia.dialects.cpu.small_depthwise import SmallDepthwise
from intarsia.dialects.cpu.sparse import LONGEST_STRETCH, Sparse
from intarsia.dialects.cpu.vectorizable import LANE_TYPES, vectorizes
from intarsia.dialects.cpu.winograd_1d import Winograd1d
from intarsia.dialects.cpu.words import Words

__all__ = [
    "AMX_STEPS",
    "AMX_TILE",
    "BF16",
    "DIALECT",
    "LANE_TYPES",
    "LONGEST_HALF_SUM",
    "LONGEST_STRETCH",
    "MULTIPLY_STEPS",
    "NEVER_SLIDES",
    "SPLITS_WEIGHTS",
    "AttendCache",
    "Attention",
    "Chain",
    "Conv",
    "Depthwise",
    "Extension",
    "Loops",
    "Map",
    "MatMul",
    "Micro",
    "MicroLayer",
    "MicroMap",
    "MicroPlan",
    "MicroPool",
    "MicroProduct",
    "Multiply",
    "MultiplyStep",
    "Operands",
    "PackedMatMul",
    "PackedMultiply",
    "Part",
    "Planar",
    "ProductShape",
    "Ring",
    "SmallDepthwise",
    "Sparse",
    "Sweep",
    "Tiled",
    "Vectorized",
    "Winograd",
    "Winograd1d",
    "Words",
    "centred_weights",
    "convolved",
    "fits_int8",
    "fitting_part",
    "has_few_channels",
    "is_pointwise",
    "launched",
    "narrowest",
    "needs_ring",
    "patch_grid",
    "problem_of",
    "rings_of",
    "round_up",
    "suits_crossing",
    "suits_winograd",
    "sum_bounds",
    "vectorizes",
    "widening",
    "zero_of",
]

DIALECT = dialect_of("cpu", globals().values())
