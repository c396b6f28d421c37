"""Finds what an op depends on: its operands, the values that its regions capture, and the symbols that it mentions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from xdsl.ir import Block, Operation
from xdsl.traits import IsolatedFromAbove

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, Value, ops
from intarsia.dialects.syntax import Parameter, TensorType
from intarsia.dialects.types import Tensor


def reads(op: Operation) -> list[Value]:
    """Returns the values from outside `op` that it reads, each once."""
    found: dict[Value, None] = dict.fromkeys(op.operands)
    if op.regions and not op.has_trait(IsolatedFromAbove):
        for block in (block for region in op.regions for block in region.blocks):
            for value in (value for inner in block.ops for value in reads(inner)):
                if (value.owner if isinstance(value.owner, Block) else value.owner.parent) is not block:
                    found[value] = None
    return list(found)


def symbols(op: Operation) -> set[dims.Symbol]:
    """Returns the symbols in the parameters and result types of an op, and of those inside it."""
    attributes = (a for inner in op.walk() for a in (*inner.properties.values(), *inner.result_types))
    return {s for a in attributes if isinstance(a, Parameter | TensorType) for s in _symbols_in(a.data)}


def _symbols_in(value: Any) -> Iterator[dims.Symbol]:
    if isinstance(value, dims.Expr):
        yield from dims.symbols(value)
    elif isinstance(value, Tensor | tuple):
        for item in value.shape if isinstance(value, Tensor) else value:
            if not isinstance(item, int):
                yield from _symbols_in(item)


def predecessors(block: Block) -> dict[Op, list[Op]]:
    """Maps each op of a block to the ops of that block that must run before it."""
    definers: dict[dims.Symbol, Op] = {}
    result: dict[Op, list[Op]] = {}
    for op in ops(block):
        before = [value.owner for value in reads(op) if isinstance(value.owner, Op) and value.owner.parent is block]
        if definers:
            before += [definers[s] for s in sorted(symbols(op) & definers.keys(), key=repr)]
        result[op] = list(dict.fromkeys(before))
        definers |= {inner.symbol: op for inner in op.walk() if isinstance(inner, nn.Truncate)}
    return result


def has_effect(op: Operation) -> bool:
    """Checks whether an op must run even if nothing reads its results."""
    inside = (inner for inner in op.walk() if inner is op or not isinstance(inner, nn.Yield))
    return any(isinstance(inner, nn.NnOp) and inner.has_effect for inner in inside)


def users(value: Value) -> list[Op]:
    return list(dict.fromkeys(use.operation for use in value.uses if isinstance(use.operation, Op)))
