"""Moves reshapes out from between an op and the elementwise ops that could be fused with it."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

from xdsl.ir import Operation

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, Value, ops, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.passes.base import Pass, blocks
from intarsia.passes.fuse import ANCHORS
from intarsia.passes.rewriting import erase_dead, has_channel_parameters, replace, rewrite, sole_producer, with_operands


@dataclass(frozen=True)
class SinkReshapes(Pass):
    """Gives each elementwise op the shape of the latest layer that it reads, and reshapes its result instead."""

    name = "sink-reshapes"

    def run(self, root: Operation) -> None:
        for block in blocks(root):
            # This maps each result that an elementwise op could fuse with to its position.
            computed: dict[Value, int] = {}
            for position, op in enumerate(ops(block)):
                if op.parent is None:
                    continue
                if isinstance(op, nn.Elementwise):
                    whole = [_origin(value) for value in op.operands if tensor(value).shape == op.tensor.shape]
                    if hosts := [value for value in whole if value in computed]:
                        op = _in_shape(op, tensor(max(hosts, key=computed.__getitem__)).shape)
                    _lift_small_operands(op)
                if isinstance(op, (nn.Elementwise, *ANCHORS)):
                    computed[op.value] = position
                elif isinstance(op, nn.Reshape) and (origin := _origin(op.x)) is not op.x:
                    replace(op, nn.Builder.before(op).reshape(origin, op.tensor.shape))
            erase_dead(block.ops)
        rewrite(root, [_widen_last])


def _widen_last(op: nn.Reshape | nn.Transpose, b: nn.Builder) -> Value | None:
    """Moves a reshape or transpose ahead of a widening rescale, which must stay next to its integer layer."""
    widening = sole_producer(op.x, nn.Rescale)
    if widening is None or not widening.widens or has_channel_parameters(widening):
        return None
    x = b.reshape(widening.x, op.tensor.shape) if isinstance(op, nn.Reshape) else b.transpose(widening.x, op.perm)
    return b.emit(with_operands(widening, [x]))


def _lift_small_operands(op: Op) -> None:
    """Recomputes a small broadcast operand of `op`, such as a product of two scales, at the rank of `op`."""
    for operand in op.operands:
        reshape = sole_producer(operand, nn.Reshape) if tensor(operand).shape != op.tensor.shape else None
        source = sole_producer(reshape.x, nn.Elementwise) if reshape else None
        if reshape is None or source is None or any(_is_layer_sized(value, source) for value in source.operands):
            continue
        if (lifted := _in_shape(source, reshape.tensor.shape)) is not source:
            replace(reshape, lifted.value)


def _is_layer_sized(operand: Value, op: Op) -> bool:
    """Checks whether `op` could fuse with the producer of this operand, and so should keep its shape."""
    return tensor(operand).shape == op.tensor.shape and isinstance(operand.owner, (nn.Elementwise, *ANCHORS))


def _origin(value: Value) -> Value:
    while isinstance(op := value.owner, nn.Reshape) and not ((quant := op.tensor.quant) and quant.axis is not None):
        value = op.x
    return value


def _in_shape(op: nn.Elementwise, shape: Shape) -> Op:
    """Rebuilds an elementwise op in another shape if it can, and returns the op that now does the work."""
    old = op.tensor.shape
    if shape == old or any((q := tensor(v).quant) and q.axis is not None for v in (*op.operands, op.value)):
        return op
    shapes = [fitted for value in op.operands if (fitted := _fitted(tensor(value).shape, old, shape)) is not None]
    changes = {}
    if isinstance(op, nn.Rescale) and op.axis is not None:
        channels = _fitted(tuple(size if axis == op.axis else 1 for axis, size in enumerate(old)), old, shape)
        if channels is None or old[op.axis] not in channels:
            return op
        changes["axis"] = channels.index(old[op.axis])
    if len(shapes) < len(op.operands):
        return op
    b = nn.Builder.before(op)
    moved = with_operands(op, [b.reshape(_origin(v), fitted) for v, fitted in zip(op.operands, shapes)], **changes)
    replace(op, b.reshape(b.insert(moved)[0], old))
    return moved


def _fitted(operand: Shape, old: Shape, new: Shape) -> Shape | None:
    """Returns the shape that broadcasts to `new` as `operand` does to `old`, or None if there is none."""
    axes = [(size, own != 1) for size, own in zip(old, operand) if size != 1]
    spans = [(dims.product(size for size, _ in span), varies) for varies, span in groupby(axes, lambda axis: axis[1])]
    fitted: list[Dim] = []
    for size in new:
        if size == 1:
            fitted.append(size)
            continue
        if size == 0 or not spans or spans[0][0] % size != 0:
            return None
        span, varies = spans.pop(0)
        if span != size:
            spans.insert(0, (span // size, varies))
        fitted.append(size if varies else 1)
    return tuple(fitted)
