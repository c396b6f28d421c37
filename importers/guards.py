"""Refuses the runs whose sizes, though in their ranges, do not suit one of the model's nodes.

An op's own check refuses only what is invalid at every size. Its kernel takes the rest on trust, so each condition
is either proved here or tested in the run. A condition is a formula, its shortfall, which must not be positive.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Set
from dataclasses import dataclass

from xdsl.ir import Block

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, ops, tensor
from intarsia.dialects.dims import Dim, Symbol
from intarsia.importers.common.loops import fail_if
from intarsia.importers.guarding import Assumption, distance
from intarsia.importers.refusals import no_size_suits
from intarsia.importers.valid_sizes import ValidSizes


@dataclass(frozen=True)
class _Condition:
    op: Op
    shortfall: Dim
    complaint: str

    @property
    def symbols(self) -> list[Symbol]:
        return sorted(dims.symbols(self.shortfall), key=repr)

    def message(self, reason: str) -> str:
        return f"{f'Node {self.op.source!r}' if self.op.source else 'The model'} cannot take these sizes: {reason}."


def guard(graph: nn.Graph) -> None:
    """Adds the graph's guards. Conditions on input sizes are tested before the run, and others where they arise."""
    given = {symbol for value in graph.block.args for size in tensor(value).shape for symbol in dims.symbols(size)}
    valid, conditions = ValidSizes(), _conditions(graph.block)
    early = sorted((each for each in conditions if given >= set(each.symbols)), key=lambda each: len(each.symbols))
    verdicts = [(each, valid.impose(each.shortfall)) for each in early]
    if impossible := next((each for each, verdict in verdicts if verdict == "never"), None):
        raise no_size_suits(impossible.symbols, f"node '{impossible.op.source}'", impossible.complaint)
    reasons = {each: _reason(each, verdict, valid) for each, verdict in verdicts if verdict != "always"}
    graph.guards = tuple((each.shortfall, each.message(reason)) for each, reason in reasons.items())
    if valid.narrowed:
        rules = "; ".join(map(valid.rule, sorted(valid.narrowed, key=repr)))
        logging.getLogger("intarsia").warning("The model takes only some of the sizes: %s.", rules)
    _test_in_place(graph.block, [each for each in conditions if each not in early], valid, given)


def _reason(condition: _Condition, verdict: str, valid: ValidSizes) -> str:
    if verdict == "together":
        return valid.relation(condition.shortfall)
    return "; ".join(valid.rule(symbol) for symbol in condition.symbols if symbol in valid.narrowed)


def _test_in_place(block: Block, conditions: list[_Condition], valid: ValidSizes, given: Set[Symbol]) -> None:
    """Inserts each test as soon as its symbols have values, so that it separates as few layers as possible."""
    members = ops(block)
    defined = {op.symbol: place + 1 for place, op in enumerate(members) if isinstance(op, nn.Truncate)}
    for condition in conditions:
        if (verdict := valid.impose(condition.shortfall)) != "always":
            place = max((defined.get(symbol, 0) for symbol in condition.symbols), default=0)
            b = nn.Builder.before(members[place])
            b.source = condition.op.source
            is_plain = verdict != "never" and given >= set(condition.symbols)
            reason = _reason(condition, verdict, valid) if is_plain else condition.complaint
            fail_if(b, b.less(b.constant(0), b.constant(condition.shortfall)), condition.message(reason))
    for op in members:
        if isinstance(op, Assumption):
            block.erase_op(op)
        for region in op.regions:
            _test_in_place(region.block, _conditions(region.block), valid.copy(), given)


def _conditions(block: Block) -> list[_Condition]:
    found: dict[Dim, _Condition] = {}
    for op in ops(block):
        for excess, count, complaint in _excesses(op):
            if dims.upper(excess) > 0 and distance(excess, 0) not in found:
                shortfall = excess if count is None else dims.minimum(excess, count)
                found.setdefault(shortfall, _Condition(op, shortfall, complaint))
    return list(found.values())


def _excesses(op: Op) -> Iterator[tuple[Dim, Dim | None, str]]:
    """Yields each of an op's conditions: a size that must not be positive, a count that waives it if 0, a message."""
    match op:
        case Assumption():
            yield op.shortfall, None, op.complaint
        case nn.Conv() | nn.Pool():
            _, space, _ = op.split(tensor(op.x).shape)
            for size, before, after, span in zip(space, op.before, op.after, op.window.spans):
                yield span - before - size - after, None, "its window is larger than its input"
        case nn.Slice():
            for extent, start, size, step in zip(tensor(op.x).shape, op.starts, op.sizes, op.steps):
                first, last = (start, start + (size - 1) * step)[:: 1 if step > 0 else -1]
                for outside in (-first, last + 1 - extent):
                    yield outside, size, "it reads outside its input"
        case nn.TopK():
            yield op.k - tensor(op.x).shape[-1], None, "its input has too few elements in a row"
        case nn.ArgReduce():
            yield 1 - tensor(op.x).shape[op.axis], op.tensor.size, "its input has empty rows"
        case nn.Pad() if op.mode != "constant":
            for size, padded in zip(tensor(op.x).shape, op.tensor.shape):
                yield 1 - size, padded - size, "its input has nothing to repeat"
    for result in op.results:
        for size in tensor(result).shape:
            if isinstance(size, dims.Expr):
                yield -size, None, "its result has a negative size"
