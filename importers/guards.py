"""Fails the runs whose sizes, though in their ranges, are too small for one of the model's nodes.

An op's own check refuses only what is invalid at every size. Its kernel takes the rest on trust.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from xdsl.ir import Block

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, ops, tensor
from intarsia.dialects.dims import Dim
from intarsia.importers.common.loops import fail_if


def guard(graph: nn.Graph) -> None:
    given = {symbol for value in graph.block.args for size in tensor(value).shape for symbol in dims.symbols(size)}
    _guard(graph.block, given)


def _guard(block: Block, given: set[dims.Symbol]) -> None:
    """A test of the inputs' sizes goes to the top of its block, where it parts no layers."""
    members, tested = ops(block), set()
    for op in members:
        for region in op.regions:
            _guard(region.block, given)
        for shortfall, complaint in _shortfalls(op):
            if shortfall not in tested and _can_be_positive(shortfall):
                tested.add(shortfall)
                b = nn.Builder.before(members[0] if dims.symbols(shortfall) <= given else op)
                b.source = op.source
                message = f"Node '{op.source}' is invalid at this run's sizes: {complaint}. Give it a larger input."
                fail_if(b, b.less(b.constant(0), b.constant(shortfall)), message)


def _shortfalls(op: Op) -> Iterator[tuple[Dim, str]]:
    """By how much the operand is too small, in each way that it can be."""
    match op:
        case nn.Conv() | nn.Pool():
            _, space, _ = op.split(tensor(op.x).shape)
            for size, before, after, span in zip(space, op.before, op.after, op.window.spans):
                yield span - before - size - after, f"its window is larger than {tensor(op.x)}"
        case nn.Slice():
            for extent, start, size, step in zip(tensor(op.x).shape, op.starts, op.sizes, op.steps):
                first, last = (start, start + (size - 1) * step)[:: 1 if step > 0 else -1]
                for outside in (-first, last + 1 - extent):
                    yield dims.minimum(outside, size), f"it reads outside {tensor(op.x)}"
        case nn.TopK():
            yield op.k - tensor(op.x).shape[-1], f"{tensor(op.x)} has no {op.k} elements in a row"
        case nn.ArgReduce():
            yield dims.minimum(1 - tensor(op.x).shape[op.axis], op.tensor.size), f"{tensor(op.x)} has empty rows"
        case nn.Pad() if op.mode != "constant":
            for size, padded in zip(tensor(op.x).shape, op.tensor.shape):
                yield dims.minimum(1 - size, padded - size), f"{tensor(op.x)} has nothing to repeat"


def _can_be_positive(shortfall: Dim) -> bool:
    """Tries the ends of each range: bounds alone cannot tell that a slice was clamped to its operand."""
    if dims.upper(shortfall) <= 0:
        return False
    symbols = list(dims.symbols(shortfall))
    corners = product(*((symbol.low, symbol.high) for symbol in symbols))
    return any(dims.upper(dims.substitute(shortfall, dict(zip(symbols, corner)))) > 0 for corner in corners)
