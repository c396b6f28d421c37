"""Hoists loop-invariant ops out of loops."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from intarsia.dialects import dataflow, nn
from intarsia.dialects.base import Op, Value, ops, tensor, touched
from intarsia.passes.base import Pass
from intarsia.passes.matching import number
from intarsia.passes.rewriting import erase_dead, producer

_STAYING = (nn.Constant, nn.Broadcast, nn.Iota, nn.Gather, nn.Scatter, nn.WrapIndex)
"""These ops stay in the loop. They are free there, or could fail a run in which the loop makes no iteration."""


@dataclass(frozen=True)
class HoistInvariants(Pass):
    """Stops carrying the values that a loop never changes, and computes what follows from them before the loop."""

    name = "hoist-invariants"

    def run(self, root: Operation) -> None:
        for loop in reversed([op for op in root.walk() if isinstance(op, nn.Loop)]):
            _hoist(_without_unchanged(loop))


def _without_unchanged(loop: nn.Loop) -> nn.Loop:
    """Returns the loop without the carried values that it never changes.

    Some exporters carry every weight through the loop, where no kernel could pack it.
    """
    block = loop.body.block
    again, *following = nn.yielded(block)
    kept = [index for index, value in enumerate(following) if not _is_unchanged(loop, index, value)]
    if len(kept) == len(following):
        return loop
    assert block.last_op is not None
    block.last_op.operands = [again, *(following[index] for index in kept)]
    erase_dead(value.owner for value in following if isinstance(value.owner, Op) and value.owner.parent is block)
    for index, argument in reversed(list(enumerate(block.args))):
        if index not in kept:
            argument.replace_all_uses_with(loop.carried[index])
            loop.results[index].replace_all_uses_with(loop.carried[index])
            block.erase_arg(argument)
    lean = nn.Loop(loop.condition, tuple(loop.carried[index] for index in kept), loop.detach_region(0))
    for index, result in zip(kept, nn.Builder.before(loop).insert(lean)):
        loop.results[index].replace_all_uses_with(result)
    Rewriter.erase_op(loop)
    return lean


def _is_unchanged(loop: nn.Loop, index: int, following: Value) -> bool:
    """Checks whether a carried value comes back unchanged, looking through reshapes and additions of 0.

    Paddle copies a value by adding 0. That turns -0.0 into 0.0, so it counts only if matrix products alone read it.
    """
    argument, copying, adds_zero = loop.body.block.args[index], [], False
    while (op := producer(following, nn.Reshape) or producer(following, nn.Add)) and op.parent is argument.block:
        if isinstance(op, nn.Add) and (number(op.y) != 0 or tensor(op.x) != op.tensor):
            return False
        copying.append(op)
        following, adds_zero = op.x, adds_zero or isinstance(op, nn.Add)
    if following is not argument or not adds_zero or tensor(argument).dtype.kind != "f":
        return following is argument
    readers = [user for user in dataflow.users(argument) if user not in copying]
    return not loop.results[index].uses and all(isinstance(user, nn.MatMul) for user in readers)


def _hoist(loop: nn.Loop) -> None:
    """Moves invariant ops before the loop. An op whose sizes vary stays if it follows a check or a change of any
    size."""
    block, has_own_sizes = loop.body.block, False
    for op in ops(block):
        has_own_sizes |= dataflow.has_effect(op)
        if isinstance(op, _STAYING) or op.regions or dataflow.has_effect(op) or not op.operands:
            continue
        if has_own_sizes and (dataflow.symbols(op) or not all(each.is_static for each in touched(op))):
            continue
        inside = [value.owner for value in op.operands if value.owner is block or value.owner.parent is block]
        if all(isinstance(owner, nn.Constant) for owner in inside):
            for moved in (*dict.fromkeys(inside), op):
                assert isinstance(moved, Op) and loop.parent is not None
                loop.parent.insert_op_before(block.detach_op(moved), loop)
