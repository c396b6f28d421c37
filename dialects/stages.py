"""Splits a kernel's body into loop nests, which tells lowering how much scratch it needs and codegen what to write.

Most ops are pulled, which means that an element of their result is an expression in elements of their operands. The
others are anchors, which need loops of their own. A body with one anchor is one nest if the ops after the anchor use
each of its elements once.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.ir import Block

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, Value, Values, ops, tensor
from intarsia.dialects.dataflow import users
from intarsia.support.format import aligned

_PULLED = (
    nn.Constant,
    nn.Dims,
    nn.Iota,
    nn.Elementwise,
    nn.Reinterpret,
    nn.Movement,
    nn.PackedGather,
    nn.Resize,
    nn.Yield,
)
WORKS_IN_MEMORY = (nn.Scatter, nn.TopK, nn.Suppress, nn.ReadRows, nn.Custom)
"""These anchors reread what they have written, so no op can follow them in their nest."""
_READS_BEFORE_IT_WRITES = (nn.Softmax, nn.LayerNorm, nn.Accumulate)


@dataclass(frozen=True)
class Stage:
    """One loop nest. It runs over the elements of `anchor`, or else over the common shape of the values it stores."""

    stored: Values
    anchor: Op | None = None
    followers: tuple[Op, ...] = ()
    """The anchor's epilogue: the ops that each compute one element from one of the anchor's."""


@dataclass(frozen=True)
class Stages:
    stages: tuple[Stage, ...]
    spills: Mapping[Value, int]
    """The offsets in scratch of the values that pass between nests. The anchors' working memory comes before them."""
    scratch: int

    @staticmethod
    def of(body: Block) -> Stages:
        stages, outputs = _stages(body), nn.yielded(body)
        size = max((_working_bytes(stage.anchor) for stage in stages), default=0)
        spills = {}
        for value in (value for stage in stages for value in stage.stored if value not in outputs):
            spills[value] = aligned(size)
            size = spills[value] + max(tensor(value).max_bytes, 1)
        return Stages(stages, spills, size)

    @property
    def is_parallel(self) -> bool:
        return len(self.stages) == 1 and not self.spills and not isinstance(self.stages[0].anchor, nn.Truncate)


def scratch_bytes(body: Block) -> int:
    """Returns the bytes of scratch that the loop generator needs for each thread."""
    return Stages.of(body).scratch


def overwritable(body: Block) -> list[int]:
    """Returns the arguments that the loop generator may overwrite in place with the body's one result."""
    outputs = nn.yielded(body)
    if len(outputs) != 1 or len(_stages(body)) != 1:
        return []
    result = tensor(outputs[0])
    alike = (a for a in body.args if (tensor(a).size, tensor(a).dtype.itemsize) == (result.size, result.dtype.itemsize))
    return [argument.index for argument in alike if _stays_in_place(argument, body)]


def _stays_in_place(argument: Value, body: Block) -> bool:
    match users(argument):
        case [nn.Scatter() as scatter]:
            return scatter.x is argument and argument not in (scatter.indices, scatter.updates)
    reached: set[Value] = {argument}
    for op in ops(body)[:-1]:
        if reached.intersection(op.operands):
            keeps_order = isinstance(op, (nn.Elementwise, nn.Reshape, *_READS_BEFORE_IT_WRITES))
            if not keeps_order or op.tensor.size != tensor(argument).size:
                return False
            reached.add(op.value)
    return True


def _stages(body: Block) -> tuple[Stage, ...]:
    members, outputs = ops(body)[:-1], tuple(dict.fromkeys(nn.yielded(body)))
    anchors = [op for op in members if not isinstance(op, _PULLED)]
    stages = [Stage((anchor.value,), anchor) for anchor in anchors]
    if anchors and not isinstance(anchors[-1], WORKS_IN_MEMORY):
        stages[-1] = _fused(anchors[-1], members, outputs) or stages[-1]
    elif not anchors:  # A nest for each part of a concatenation is faster than a test at each element.
        joins = (_fused(op, members, outputs) for op in reversed(members) if isinstance(op, nn.Concat))
        stages = [join] if (join := next(joins, None)) and join.stored == outputs else []
    done = {value for stage in stages for value in stage.stored}
    by_shape: dict[dims.Shape, Values] = {}
    for value in (value for value in outputs if value not in done):
        by_shape[tensor(value).shape] = (*by_shape.get(tensor(value).shape, ()), value)
    return (*stages, *map(Stage, by_shape.values()))


def _fused(anchor: Op, members: list[Op], outputs: Values) -> Stage | None:
    # These are the reshapes and transposes on the way to a value.
    moves: dict[Value, tuple[Op, ...]] = {anchor.value: ()}
    followers = []
    for op in members:
        if not (reached := [value for value in op.operands if value in moves]):
            continue
        if isinstance(op, nn.Reshape | nn.Transpose):
            moves[op.value] = (*moves[op.x], op)
        elif isinstance(op, nn.Elementwise) and all(
            (moves[value], tensor(value).shape) == (moves[reached[0]], op.tensor.shape) for value in reached
        ):
            moves[op.value] = moves[reached[0]]
        else:
            return None
        followers.append(op)
    return Stage(tuple(value for value in outputs if value in moves), anchor, tuple(followers))


def unwanted_outputs(op: nn.Custom) -> tuple[dict[int, int], int]:
    """Returns the offset in scratch of each output that the C function writes but the op drops, and their total."""
    offsets, end = {}, 0
    for number, of in enumerate(op.outputs):
        if number != op.output:
            offsets[number], end = end, end + aligned(max(of.max_bytes, 1))
    return offsets, end


def _working_bytes(anchor: Op | None) -> int:
    match anchor:
        case nn.Custom():
            return unwanted_outputs(anchor)[1]
        case nn.Attention():  # It keeps one row of scores.
            return max(dims.upper(tensor(anchor.key).shape[-2]), 1) * max(anchor.tensor.dtype.itemsize, 4)
        case nn.CacheAttention():
            return max(dims.upper(tensor(anchor.keys).shape[2]), 1) * 4
        case nn.Suppress():  # It keeps the boxes that are still candidates.
            return max(dims.upper(tensor(anchor.boxes).shape[1]), 1) * 4
    return 0
