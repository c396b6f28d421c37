"""Schedules `cpu.sparse`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.ir import Block

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.cpu.sparse import suits_sparse
from intarsia.dialects.kernel import Kernel
from intarsia.lowering.cpu.blocks import even_blocks, overlapped, split_of
from intarsia.lowering.vector.machine import L1_BYTES, L2_BYTES, Machine
from intarsia.lowering.vector.schedules import Schedule, elementwise_cycles

_DENSITY = 0.52
"""About this share of a ReLU's results are taken to be nonzero. Late layers of trained networks have far fewer."""
_WIDEST_TILE, _WIDEST_FAR_TILE = 12, 8
"""Weights that come from memory get the narrower tile, which leaves L1 more room for the rows."""
_LEAST_ROWS = 4
"""With fewer rows, a product only waits for its weights."""
_LATENCY = 5


def sparse_products(op: nn.Conv | nn.MatMul, group: Sequence[Op], machine: Machine) -> Iterator[Schedule]:
    """Gives a schedule if the op reads a ReLU's result, and has enough columns to fill the registers with one row."""
    problem = cpu.problem_of(op)
    rows, depth, columns = map(dims.upper, (problem.rows, problem.depth, problem.columns))
    if machine.lanes != 8 or rows < _LEAST_ROWS or columns <= 4 * machine.lanes or op.x.owner in group:
        return
    if not _is_rectified(op.x) or not suits_sparse(op):
        return
    vectors, channels = machine.vectors(columns), dims.upper(tensor(op.x).shape[-1])
    weight_bytes = tensor(op.weight).max_bytes
    panels = dims.ceil_div(vectors, _WIDEST_FAR_TILE if weight_bytes > 16 * L2_BYTES else _WIDEST_TILE)
    pieces = dims.ceil_div(channels, cpu.LONGEST_STRETCH)
    width, stretches = dims.ceil_div(vectors, panels), depth // channels * pieces
    # A step loads its activation and a vector of weights for each sum, at two loads a cycle.
    each = _DENSITY * depth * max(0.55 * (width + 1), _LATENCY) + stretches * (width + 4)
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


def _is_rectified(value: Value) -> bool:
    """Checks whether a value comes from a ReLU, in this kernel or an earlier one, through nothing but movement."""
    match op := value.owner:
        case Block():
            kernel = op.parent_op()
            return isinstance(kernel, Kernel) and _is_rectified(kernel.inputs[op.args.index(value)])
        case Kernel():
            return _is_rectified(op.outputs[op.results.index(value)])
        case nn.Concat():
            return all(map(_is_rectified, op.parts))
        case nn.Reshape() | nn.Transpose() | nn.Slice() | nn.Pad():
            return _is_rectified(op.x)
    return isinstance(op, nn.Clamp) and op.bounds[0] == 0
