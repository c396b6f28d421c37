"""Applies tables of small rules, in time linear in the size of the graph.

A rule is a function of an op and a builder that stands just before it. It gives the value that replaces the op's
result, or `None` to leave the op alone. The annotation of its first parameter says which ops it is tried on:

    def double_negation(op: nn.Neg, b: nn.Builder) -> Value | None:
        return inner.x if (inner := producer(op.x, nn.Neg)) else None
"""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar

from xdsl.ir import Operation

from intarsia.dialects import dataflow, nn
from intarsia.dialects.base import Op, Value, ops, tensor, touched
from intarsia.passes.base import blocks

Rule: TypeAlias = Callable[[Any, nn.Builder], Value | None]
OpT = TypeVar("OpT", bound=Op)


def producer(value: Value, kind: type[OpT]) -> OpT | None:
    """Returns the op that produces `value`, if it is of that kind."""
    return value.owner if isinstance(value.owner, kind) else None


def sole_producer(value: Value, kind: type[OpT]) -> OpT | None:
    """Returns the producer of `value` if it is of that kind, and `value` has a single use, in the same block."""
    op, user = producer(value, kind), value.get_user_of_unique_use()
    return op if op and user and user.parent is op.parent else None


def has_channel_parameters(op: Op) -> bool:
    """Checks whether an op has a scale or a multiplier for each index of some axis, which ties it to its shape."""
    quants = (each.quant for each in touched(op))
    return any(q and q.axis is not None for q in quants) or (isinstance(op, nn.Rescale) and op.axis is not None)


def with_operands(op: OpT, operands: Sequence[Value], **changes: Any) -> OpT:
    """Returns a copy of an op with new operands, which may have other shapes. Its number of operands must be fixed."""
    if isinstance(op, nn.Conversion) and "result" not in changes:
        changes["result"] = op.result.with_shape(tensor(operands[0]).shape)
    return op.updated(**dict(zip(op.fields, operands)), **changes)


def replace(op: Op, *values: Value) -> None:
    """Replaces an op's results with `values`, passes its source name on, and erases what is then dead."""
    for old, new in zip(op.results, values, strict=True):
        assert tensor(old) == tensor(new), f"{op.name} gives {tensor(old)}, its replacement {tensor(new)}"
        if isinstance(new.owner, Op) and not new.owner.source:
            new.owner.source = op.source
        old.replace_all_uses_with(new)
    erase_dead(_erase(op))


def erase_dead(candidates: Iterable[Operation]) -> None:
    """Erases the candidates that nothing needs, and then whatever only they needed."""
    pending = list(candidates)
    while pending:
        op = pending.pop()
        if op.parent is not None and is_dead(op):
            pending += _erase(op)


def is_dead(op: Operation) -> bool:
    return isinstance(op, nn.NnOp) and not any(result.uses for result in op.results) and not dataflow.has_effect(op)


def rewrite(root: Operation, rules: Sequence[Rule]) -> None:
    """Applies the first rule that fits each op inside `root`, until none fits any."""

    @cache
    def rules_for(kind: type[Op]) -> list[Rule]:
        return [rule for rule in rules if issubclass(kind, _subject(getattr(rule, "__func__", rule)))]

    for block in blocks(root):
        changed = True
        while changed:  # A sweep follows the data flow, so a second one seldom finds anything.
            changed, pending = False, ops(block)[::-1]
            while pending:
                op = pending.pop()
                if op.parent is block and (made := _apply(op, rules_for(type(op)))) is not None:
                    changed = True
                    pending += made


def _apply(op: Op, rules: Sequence[Rule]) -> list[Op] | None:
    """Applies the first rule that fits. Returns the new ops, last first, or None if no rule fits."""
    if not rules:
        return None
    builder, previous = nn.Builder.before(op), op.prev_op
    for rule in rules:
        value = rule(op, builder)
        made: list[Op] = []
        cursor = op.prev_op
        while cursor is not previous and isinstance(cursor, Op):
            made.append(cursor)
            cursor = cursor.prev_op
        if value is not None:
            replace(op, value)
            erase_dead(made)
            return made
        erase_dead(made)
    return None


def _erase(op: Operation) -> list[Operation]:
    """Erases an op, and returns the ops that it read from."""
    assert op.parent is not None
    sources = [value.owner for value in dataflow.reads(op) if isinstance(value.owner, Operation)]
    op.parent.erase_op(op)
    return sources


@cache
def _subject(rule: Rule) -> Any:
    """Takes a method's function, since the cache would keep its object, and any weights in that, alive for ever."""
    return next(iter(typing.get_type_hints(rule).values()))
