"""Defines what the ops of every target dialect share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from xdsl.ir import Block, OpTraits, Region
from xdsl.traits import IsolatedFromAbove

from intarsia.dialects import dataflow, nn
from intarsia.dialects.base import Function, Op, Tensors, Value, Values, new_block, ops, require, tensor, tensors_of


class Kernel(Op):
    """One launch on some processor. Its body, in `nn`, says what it computes, and its parameters say how.

    So lowered IR can still be evaluated, and a lit test can see a schedule. Constants are inside the body, for
    the code generator to pack as it likes; the operands are the tensors that it reads from memory.
    """

    traits = OpTraits(lambda: (IsolatedFromAbove(),))
    anchors: ClassVar[tuple[type[nn.NnOp], ...]] = ()
    """The kinds of op that this kernel is built around. If there are any, its body holds exactly one such op."""

    inputs: Values
    body: Region
    scratch: int = 0
    """The bytes of scratch that each thread needs."""
    in_place: int | None = None
    """An input whose memory the first result may take over, if nothing later reads it."""

    @property
    def block(self) -> Block:
        return self.body.block

    @property
    def outputs(self) -> Values:
        """The values inside the body that become the results."""
        return nn.yielded(self.block)

    @property
    def places_in_scratch(self) -> Mapping[Value, int]:
        """The offsets in scratch that the kernel copies operands to and results from, unless they are already there."""
        return {}

    def infer(self) -> Tensors:
        require([*map(tensor, self.block.args)] == [*map(tensor, self.inputs)], "its body takes its operands")
        require(self.in_place is None or 0 <= self.in_place < len(self.inputs), "`in_place` names an operand")
        if self.anchors:
            kinds = " or ".join(anchor.name for anchor in self.anchors)
            require(sum(isinstance(op, self.anchors) for op in self.block.ops) == 1, f"its body holds one {kinds}")
        return tensors_of(self.outputs)

    @classmethod
    def around(cls, members: list[Op], **schedule: Any) -> Self:
        """Moves ops, given in their block's order, into a new kernel that stands where the last of them stood."""
        block, last = members[-1].parent, members[-1]
        assert block is not None
        source, follower = (members[0].source, last.next_op)
        body, inputs, outputs = outline(members)
        kernel = cls(inputs, body, **schedule)
        kernel.source = next((op.source for op in members if isinstance(op, cls.anchors)), source)
        assert follower is not None
        block.insert_op_before(kernel, follower)
        for inner, outer in zip(outputs, kernel.results):
            inner.replace_uses_with_if(outer, lambda use: use.operation.parent is not body.block)
        return kernel


def outline(members: list[Op]) -> tuple[Region, Values, Values]:
    """Moves ops into a body of their own. Returns the body, the outer values that it takes, and what it yields.

    The constants that they read are copied in. Uses outside still name the inner values: the caller redirects them.
    """
    inside = set(members)
    read = dict.fromkeys(v for op in members for v in dataflow.reads(op) if v.owner not in inside)
    inputs = tuple(value for value in read if not isinstance(value.owner, nn.Constant))
    outputs = tuple(r for op in members for r in op.results if any(use.operation not in inside for use in r.uses))
    block = new_block(map(tensor, inputs))
    inner: dict[Value, Value] = dict(zip(inputs, block.args))
    constants = [value.owner for value in read if isinstance(value.owner, nn.Constant)]
    for constant in constants:
        block.add_op(copy := constant.clone())
        inner[constant.value] = copy.value
    for op in members:
        assert op.parent is not None
        block.add_op(op.parent.detach_op(op))
    for moved in block.walk():
        moved.operands = [inner.get(operand, operand) for operand in moved.operands]
    for constant in constants:
        if not constant.value.uses and constant.parent is not None:
            constant.parent.erase_op(constant)
    block.add_op(nn.Yield(outputs))
    return Region(block), inputs, outputs


def computed(holder: Kernel | Function) -> list[Op]:
    """Returns the ops of a kernel, region or graph that do its work."""
    return [op for op in ops(holder.block) if not isinstance(op, nn.Constant | nn.Yield)]
