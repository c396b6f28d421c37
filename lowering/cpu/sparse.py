"""Schedules `cpu.sparse`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Op, tensor
from intarsia.dialects.cpu.sparse import suits_sparse
from intarsia.lowering.cpu.blocks import even_blocks, overlapped, split_of
from intarsia.lowering.vector.machine import L1_BYTES, L2_BYTES, Machine
from intarsia.lowering.vector.schedules import Schedule, elementwise_cycles
from intarsia.passes.density import input_density

_WIDEST_TILE, _WIDEST_FAR_TILE = 12, 8
"""Weights that come from memory get the narrower tile, which leaves L1 more room for the rows."""
_LEAST_ROWS = 4
"""With fewer rows, a product only waits for its weights."""
_LATENCY = 5


def sparse_products(op: nn.Conv | nn.MatMul, group: Sequence[Op], machine: Machine) -> Iterator[Schedule]:
    """Gives a schedule if the op reads a ReLU's result."""
    problem = cpu.problem_of(op)
    rows, depth, columns = map(dims.upper, (problem.rows, problem.depth, problem.columns))
    if machine.lanes != 8 or rows < _LEAST_ROWS or op.x.owner in group:
        return
    if (density := input_density(op)) is None or not suits_sparse(op):
        return
    vectors, channels = machine.vectors(columns), dims.upper(tensor(op.x).shape[-1])
    weight_bytes = tensor(op.weight).max_bytes
    panels = dims.ceil_div(vectors, _WIDEST_FAR_TILE if weight_bytes > 16 * L2_BYTES else _WIDEST_TILE)
    pieces = dims.ceil_div(channels, cpu.LONGEST_STRETCH)
    width, stretches = dims.ceil_div(vectors, panels), depth // channels * pieces
    each = density * depth * nonzero_cycles(width) + stretches * (width + 4)
    cycles = rows * (panels * each + 1.5 * machine.vectors(depth) + 4 * stretches + 2 * vectors)
    tile = (1, width)
    block_bytes = L1_BYTES if weight_bytes <= L2_BYTES // 2 else 4 * L1_BYTES
    parameters = {
        "tile": tile,
        "stretch": cpu.round_up(dims.ceil_div(channels, pieces), machine.lanes),
        "block_rows": even_blocks(rows, 4 * machine.lanes * width, tile, block_bytes),
        "split": split_of(rows, tile, cycles, weight_bytes) if panels > 1 else "rows",
    }
    yield Schedule(cpu.Sparse, overlapped(cycles, weight_bytes) + elementwise_cycles(group, machine), parameters)


def nonzero_cycles(width: float) -> float:
    """Returns the cycles in which one nonzero activation is multiplied by `width` vectors of weights."""
    # A step loads its activation and a vector of weights for each sum, at two loads a cycle.
    return max(0.55 * (width + 1), _LATENCY)
