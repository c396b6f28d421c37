"""Folds ops whose operands are all constant."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice

from xdsl.ir import Block, Operation

from intarsia.dialects import dataflow, nn
from intarsia.dialects.base import Op, Value, ops, tensor
from intarsia.passes.base import Pass
from intarsia.passes.matching import number
from intarsia.passes.rewriting import replace

MAX_SHARERS = 64
TABLE_BYTES = 1 << 18
"""A table up to this size is folded even if that takes more room."""


@dataclass(frozen=True)
class ConstantFold(Pass):
    """Computes what is constant, unless that takes more room, and keeps only the branch that is sure to run."""

    name = "constant-fold"

    def run(self, root: Operation) -> None:
        for block in (block for region in root.regions for block in region.blocks):
            pending = ops(block)[::-1]
            while pending:
                op = pending.pop()
                if op.parent is None:
                    continue
                if isinstance(op, nn.If) and (condition := number(op.condition)) is not None:
                    pending += _inline(op, (op.then if condition else op.otherwise).block)[::-1]
                elif isinstance(op, nn.Loop) and number(op.condition) is False:
                    replace(op, *op.carried)
                elif op.regions:
                    self.run(op)
                elif isinstance(op, nn.NnOp) and _reads_constants(op) and (folded := nn.fold(op, _room(op))):
                    replace(op, *nn.Builder.before(op).insert(folded))


def _inline(op: nn.If, branch: Block) -> list[Op]:
    *moved, _ = ops(branch)
    for inner in moved:
        branch.detach_op(inner)
        nn.Builder.before(op).insert(inner)
    replace(op, *nn.yielded(branch))
    return moved


def _reads_constants(op: Operation) -> bool:
    return all(isinstance(operand.owner, nn.Constant | nn.Dims) for operand in op.operands)


def _room(op: nn.NnOp) -> int:
    """Returns the bytes that the folded constant may take: those that folding frees, or the allowance for a table.

    A reshape always fits, since it shares its operand's bytes.
    """
    freed = (v for v in set(op.operands) if isinstance(op, nn.Reshape) or v.has_one_use() or _is_shared_out(v))
    return max(sum(tensor(value).max_bytes for value in freed), TABLE_BYTES * _builds_table(op))


def _builds_table(op: nn.NnOp) -> bool:
    """Checks whether an op leads to a table, such as a Fourier basis, that would be slow to compute in every run."""
    reached = [op]
    for each in reached:
        if nn.is_transcendental(each):
            return True
        if isinstance(each, nn.Arithmetic | nn.Cast | nn.Reshape) and len(reached) < MAX_SHARERS:
            users = [user for user in dataflow.users(each.value) if isinstance(user, nn.NnOp) and user not in reached]
            inside = {member.value for member in reached if len(member.results) == 1}
            reached += [u for u in users if all(x in inside or isinstance(x.owner, nn.Constant) for x in u.operands)]
    return False


def _is_shared_out(constant: Value) -> bool:
    """Checks whether all of a constant's users fold into no more bytes than it has, as slices of a weight do."""
    users = {use.operation for use in islice(constant.uses, MAX_SHARERS + 1)}
    return (
        len(users) <= MAX_SHARERS
        and all(len(user.results) == 1 and not user.regions and _reads_constants(user) for user in users)
        and sum(tensor(user.results[0]).max_bytes for user in users) <= tensor(constant).max_bytes
    )
