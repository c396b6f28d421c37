"""Puts images in one layout, with as few elements transposed as it can.

One sweep goes backward and notes the axis orders in which each value is wanted. One goes forward, treats reshapes
and transposes as views, and gives each op the order that moves the fewest elements now and later. Elements move
only where an op needs them in an order that they do not have.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace

from xdsl.ir import Block, Operation
from xdsl.traits import IsolatedFromAbove

from intarsia.dialects import dataflow, dims, nn
from intarsia.dialects.base import Op, Value, ops, tensor
from intarsia.dialects.dims import Shape
from intarsia.dialects.types import F32, Ints, Tensor
from intarsia.passes.base import Pass, blocks
from intarsia.passes.layout.reorder import allows, followers, image_order, is_slowed, reordered
from intarsia.passes.layout.view import Runs, View, in_storage_order, inverse, permuted
from intarsia.passes.rewriting import erase_dead

MAX_WISHES = 4


@dataclass(frozen=True)
class Layout(Pass):
    """Converts convolutions, pools and resizes `to` a layout, and cancels the transposes between them."""

    name = "layout"
    to: nn.Layout = "nhwc"

    def run(self, root: Operation) -> None:
        for block in blocks(root):
            sweep = _Sweep(self.to, _wishes(block, self.to))
            for op in ops(block):
                sweep.visit(op)
            erase_dead(block.ops)


def _as_is(value: Value) -> Ints:
    return tuple(range(tensor(value).rank))


def _wishes(block: Block, layout: nn.Layout) -> dict[Value, list[Ints]]:
    """Maps each value to the axis orders in which it is wanted by later ops that cannot choose their own."""
    wishes: dict[Value, list[Ints]] = defaultdict(list)

    def wish(value: Value, orders: list[Ints]) -> None:
        wishes[value] = list(dict.fromkeys(wishes[value] + orders))[:MAX_WISHES]

    for op in reversed(ops(block)):
        if isinstance(op, nn.Transpose):
            wish(op.x, [permuted(op.perm, order) for order in wishes[op.value]])
        elif isinstance(op, nn.Spatial):
            wish(op.operands[0], [image_order(op, layout)])
        elif isinstance(op, nn.NnOp) and (following := followers(op)):
            orders = [order if allows(op, order) else _as_is(op.value) for order in wishes[op.value]]
            for value in following:
                wish(value, orders)
        elif not isinstance(op, nn.Reshape):
            for value in dataflow.reads(op):
                wish(value, [_as_is(value)])
    return wishes


@dataclass
class _Sweep:
    layout: nn.Layout
    wishes: dict[Value, list[Ints]]
    views: dict[Value, View] = field(default_factory=dict)
    copies: dict[tuple[Value, Runs], Value] = field(default_factory=dict)
    reshapes: dict[tuple[Value, Shape], Value] = field(default_factory=dict)

    def view(self, value: Value) -> View:
        if value not in self.views:
            self.views[value] = View.of(value)
        return self.views[value]

    def visit(self, op: Op) -> None:
        if isinstance(op, nn.Transpose) and _is_viewable(op.tensor):
            self.views[op.value] = self.view(op.x).transposed(op.perm)
            return
        if isinstance(op, nn.Reshape) and _is_viewable(op.tensor):
            if view := self.view(op.x).reshaped(op.tensor.shape):
                self.views[op.value] = view
                return
        elif isinstance(op, nn.LayerNorm) and self.sweeps_an_image(op):
            for part in _as_reductions(op):
                self.visit(part)
            return
        elif isinstance(op, nn.MatMul):
            self.permute_weight_rows(op)
        following = followers(op)
        for value in dataflow.reads(op):
            if value in self.views and (value not in following or value in op.operands[len(following) :]):
                self.settle(op, value, skip=len(following))
        if following and isinstance(op, nn.NnOp):
            self.reorder(op, self.choose(op))

    def sweeps_an_image(self, op: nn.LayerNorm) -> bool:
        """Checks for an instance norm of channels-last data, which would otherwise be transposed there and back."""
        order = self.view(op.x).order
        is_stored_otherwise = self.must_move(op.x, _as_is(op.x)) and not self.must_move(op.x, order)
        is_wanted_so = any(allows(op, wish) for wish in self.wishes[op.value])
        return op.tensor.dtype == F32 and is_stored_otherwise and not allows(op, order) and not is_wanted_so

    def settle(self, op: Op, value: Value, skip: int) -> None:
        """Materializes a value in its original axis order for `op` and the ops inside it, except the first `skip`
        operands."""
        settled = self.arranged(value, _as_is(value), op)
        for user in [op] if op.has_trait(IsolatedFromAbove) else op.walk():
            for index, operand in enumerate(user.operands):
                if operand is value and settled is not value and index >= skip:
                    user.operands[index] = settled

    def choose(self, op: nn.NnOp) -> Ints:
        if isinstance(op, nn.Spatial):
            return image_order(op, self.layout)
        operands = [value for value in dict.fromkeys(followers(op)) if nn.known(value) is None]
        operands.sort(key=lambda value: -dims.upper(tensor(value).size))
        wishes, shape = self.wishes[op.value], op.tensor.shape
        # An operand that must move even for its nearest order gives that order no claim to win a tie.
        nearest = [(self.view(value).order, self.must_move(value, self.view(value).order)) for value in operands]
        free, forced = ([order for order, moves in nearest if moves == wanted] for wanted in (False, True))
        options = dict.fromkeys([*free, *wishes, _as_is(op.value), *forced])

        def elements_moved(order: Ints) -> float:
            now = sum(dims.upper(tensor(value).size) for value in operands if self.must_move(value, order))
            later = {_long_axes(wish, shape) for wish in wishes} - {_long_axes(order, shape)}
            return now + (len(later) + 1.5 * is_slowed(op, order)) * dims.upper(op.tensor.size)

        allowed = [order for order in options if allows(op, order)]
        return min(allowed, key=elements_moved) if len(allowed) > 1 else allowed[0]

    def must_move(self, value: Value, order: Ints) -> bool:
        view = self.view(value).transposed(order)
        return len(view.runs) > 1 and (view.stored, view.runs) not in self.copies

    def reorder(self, op: nn.NnOp, order: Ints) -> None:
        operands = [self.arranged(value, order, op) for value in followers(op)]
        if order == _as_is(op.value):
            op.operands = [*operands, *op.operands[len(operands) :]]
            return
        b = nn.Builder.before(op)
        result = b.transpose(b.emit(reordered(op, order, operands, self.layout)), inverse(order))
        op.value.replace_all_uses_with(result)
        if isinstance(result.owner, nn.Transpose) and _is_viewable(op.tensor):
            self.views[result] = View.of(result.owner.x).transposed(result.owner.perm)

    def arranged(self, value: Value, order: Ints, user: Op) -> Value:
        """Returns `transpose(value, order)`, building it at most once."""
        b = nn.Builder.before(user)
        if isinstance(value.owner, nn.Reshape | nn.Transpose):
            b.source = value.owner.source or b.source
        if value not in self.views and order == _as_is(value):
            return value
        if not _is_viewable(tensor(value)):
            return b.transpose(value, order)
        view = self.view(value).transposed(order)
        dense, shape = view.stored, permuted(tensor(value).shape, order)
        if len(runs := view.runs) > 1:
            if (dense, runs) not in self.copies:
                self.copies[dense, runs] = view.moved(b)
            dense = self.copies[dense, runs]
        if (dense, shape) not in self.reshapes:
            self.reshapes[dense, shape] = b.reshape(dense, shape)
        return self.reshapes[dense, shape]

    def permute_weight_rows(self, op: nn.MatMul) -> None:
        """Permutes a dense layer's weight rows, so that it reads a flattened image in stored order with no
        transpose."""
        view, weight = self.views.get(op.x), nn.constant_of(op.weight)
        if view is None or weight is None or weight.ndim != 2 or not op.weight.has_one_use():
            return
        row = view.axes[-1]
        stored_row = tuple(run for run in in_storage_order(sum(view.axes, ())) if run in row)
        if row == stored_row or len(replace(view, axes=(*view.axes[:-1], stored_row)).runs) > 1:
            return
        b, rows = nn.Builder.before(op), weight.reshape(*(dims.upper(run.size) for run in row), -1)
        rows = rows.transpose(*map(row.index, stored_row), -1).reshape(weight.shape)
        op.x, op.weight = b.reshape(view.stored, view.shape), b.constant(rows, quant=tensor(op.weight).quant)


def _as_reductions(op: nn.LayerNorm) -> list[Op]:
    """Replaces a norm with ops that take their axes in any order, and returns those ops."""
    b, x, previous = nn.Builder.before(op), op.x, op.prev_op
    centred = x
    if op.centred:  # The two centrings differ in form, so that CSE keeps both and each fuses with its reader.
        mean = b.reduce(x, "mean", [-1])
        centred, x = b.sub(x, mean), b.add(x, b.apply(nn.Neg, mean))
    variance = b.reduce(b.mul(centred, centred), "mean", [-1])
    op.value.replace_all_uses_with(b.mul(x, b.div(1, b.apply(nn.Sqrt, b.add(variance, op.epsilon)))))
    made, cursor = [], op.prev_op
    while cursor is not previous and isinstance(cursor, Op):
        made.append(cursor)
        cursor = cursor.prev_op
    return made[::-1]


def _is_viewable(of: Tensor) -> bool:
    return of.size != 0 and not (of.quant and of.quant.axis is not None)


def _long_axes(order: Ints, shape: Shape) -> Ints:
    return tuple(axis for axis in order if shape[axis] != 1)
