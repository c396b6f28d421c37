"""Finds the ops that are best run as one kernel.

A group has at most one anchor, and only its last op has a result that is used outside it. So it can run where that
op stands, and no choice of groups makes a cycle.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count

from xdsl.ir import Block, Operation

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value, ops, tensor
from intarsia.dialects.types import I32
from intarsia.passes.base import Pass, blocks

ANCHORS = (
    nn.Conv,
    nn.MatMul,
    nn.PackedMatMul,
    nn.Pool,
    nn.Reduce,
    nn.Resize,
    nn.Softmax,
    nn.FixedSoftmax,
    nn.LayerNorm,
    nn.Attention,
)
MAX_GROUP_OPS = 48
"""This limit keeps a kernel's epilogue in registers, and the search linear."""

_CHEAP = (nn.Add, nn.Sub, nn.Mul, nn.Neg, nn.Not, nn.Clamp, nn.Comparison, nn.Select, nn.Cast, nn.Dequantize)


@dataclass(frozen=True)
class Fuse(Pass):
    """Marks each layer and the elementwise ops after it, and each chain of elementwise ops, as a group."""

    name = "fuse"

    def run(self, root: Operation) -> None:
        numbers = count()
        for block in blocks(root):
            for group in groups(block):
                number = next(numbers) if len(group) > 1 else None
                for op in group:
                    nn.GROUP.set(op, number)


def groups(block: Block) -> list[list[Op]]:
    """Returns the fusion groups of a block's ops, except constants and the yield, in an order that can run.

    Existing group marks are ignored.
    """
    members = [op for op in ops(block) if not isinstance(op, nn.Constant | nn.Yield)]
    grouping = _Grouping({op: position for position, op in enumerate(members)}, accumulators(block))
    for op in reversed(members):  # Going backward gives a residual add to the later of its producers.
        if isinstance(op, ANCHORS):
            grouping.claim_epilogue(op)
    for op in reversed(members):
        if op not in grouping.last:
            grouping.join_users(op)
    found: dict[Operation, list[Op]] = {op: [] for op in members if grouping.last[op] is op}
    for op in members:
        found[grouping.last[op]].append(op)
    return list(found.values())


def accumulators(block: Block) -> set[Value]:
    """Returns the unquantized 32-bit values that exist only inside an integer layer."""
    found: set[Value] = set()
    for op in ops(block):
        if isinstance(op, nn.Conv | nn.MatMul | nn.Reduce | nn.Elementwise) and _is_plain_i32(op.value):
            narrow = isinstance(op, nn.Conv | nn.MatMul) and tensor(op.x).dtype.itemsize == 1
            if narrow or isinstance(op, nn.Rescale) or not found.isdisjoint(op.operands):
                found.add(op.value)
    return found


def _is_plain_i32(value: Value) -> bool:
    return tensor(value).dtype == I32 and not tensor(value).quant


@dataclass
class _Grouping:
    position: Mapping[Operation, int]
    accumulators: set[Value]
    last: dict[Operation, Operation] = field(default_factory=dict)
    """Maps each op that has a group to the last op of that group."""
    sizes: dict[Operation, int] = field(default_factory=lambda: defaultdict(int))

    def assign(self, op: Operation, last: Operation) -> None:
        self.last[op] = last
        self.sizes[last] += 1

    def claim_epilogue(self, anchor: Op) -> None:
        """Groups an anchor with the elementwise ops after it, up to the last point where one value carries the
        result."""
        followed: list[Op] = []
        pending, seen, kept = [(0, anchor)], {anchor}, 1
        while pending and len(followed) < MAX_GROUP_OPS:
            _, op = heapq.heappop(pending)
            followed.append(op)
            if not pending and op.value not in self.accumulators:
                kept = len(followed)
            users = {use.operation for use in op.value.uses}
            joining = {user for user in users if isinstance(user, nn.Elementwise) and self.can_follow(user, anchor)}
            if not users or joining != users:
                # An accumulator leaves the group either way.
                if not pending and followed[kept - 1].value in self.accumulators:
                    kept = len(followed)
                break
            for user in joining - seen:
                heapq.heappush(pending, (self.position[user], user))
            seen |= joining
        for op in followed[:kept]:
            self.assign(op, followed[kept - 1])

    def can_follow(self, op: Op, anchor: Op) -> bool:
        return op in self.position and op not in self.last and op.tensor.shape == anchor.tensor.shape

    def join_users(self, op: Op) -> None:
        """Puts an op in the one group that reads it, if it can be computed there, and else in a group of its own."""
        users = [use.operation for result in op.results for use in result.uses]
        homes = {self.last.get(user) for user in users}
        home = homes.pop() if len(homes) == 1 else None
        self.assign(op, home if isinstance(home, Op) and self.can_feed(op, users, home) else op)

    def can_feed(self, op: Op, users: list[Operation], last: Op) -> bool:
        if isinstance(op, nn.Elementwise) and op.value in self.accumulators:
            return all(isinstance(user, nn.Elementwise) or _sums_steps(op, user) for user in users)
        if self.sizes[last] >= MAX_GROUP_OPS or not all(self.is_per_element(user) for user in users):
            return False
        if isinstance(op, nn.Elementwise):  # A smaller result is recomputed for each element that reads it.
            return op.tensor.shape == last.tensor.shape or isinstance(op, _CHEAP)
        pads_with_constant = isinstance(op, nn.Pad) and op.mode == "constant"
        reads_in_place = pads_with_constant or isinstance(op, nn.Slice | nn.Broadcast | nn.Gather)
        return reads_in_place and len(set(users)) == 1

    def is_per_element(self, op: Operation) -> bool:
        """Checks whether an op of a group is computed once for each element of the group's result."""
        return isinstance(op, nn.Elementwise) and not any(
            _sums_steps(op, use.operation) and self.last[op] is self.last.get(use.operation) for use in op.value.uses
        )


def _sums_steps(op: Op, user: Operation) -> bool:
    """Checks for a rescale that widens the operand of an integer sum. No other op is fused ahead of an anchor."""
    return isinstance(op, nn.Rescale) and isinstance(user, nn.Reduce) and op.value.has_one_use()
