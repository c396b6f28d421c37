"""Turns a write to part of a state into an in-place scatter of rows.

Frameworks express "change this view of the buffer" as a new value of the whole buffer. Every such form is reduced to a
view, the part that replaces it, and the offsets of that part's rows in the state.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from xdsl.ir import Operation

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.host import viewed
from intarsia.dialects.nn.core import replaced
from intarsia.passes.base import Pass
from intarsia.passes.plan.sharing import distances
from intarsia.passes.rewriting import producer, rewrite

View = Sequence[nn.Slice | nn.Transpose]
"""The steps from a view back to its base. Reshapes between them move nothing, and are left out."""

_LEAST_BYTES = 4096
"""Writing a smaller state whole is faster than computing offsets into it."""


@dataclass(frozen=True)
class UpdateInPlace(Pass):
    """Makes a write to a slice or a transpose of a state cost what it touches, and not a pass over the state."""

    name = "update-in-place"

    def run(self, root: Operation) -> None:
        rewrite(root, (through_transpose, through_offsets, through_row, through_concat, through_select))


def lies_in_state(value: Value) -> bool:
    """Checks whether a value is a graph's state or a view of one, perhaps after scatters or its initialization."""
    value = _traced(value)[0]
    match op := value.owner:
        case nn.Scatter():
            return lies_in_state(op.x)
        case nn.If():
            return lies_in_state(nn.yielded(op.then.block)[op.results.index(value)])
        case Operation():
            return False
    graph = op.parent_op()
    return isinstance(graph, nn.Graph) and value in graph.block.args[len(graph.inputs) :]


def through_transpose(op: nn.Transpose, b: nn.Builder) -> Value | None:
    """Rewrites a transpose that brings an axis to the front, a scatter along it, and the transpose back."""
    scatter = producer(viewed(op.x), nn.Scatter)
    there = scatter and producer(viewed(scatter.x), nn.Transpose)
    if not there or there.tensor != tensor(op.x) or not _is_worth_it(there.x):
        return None
    if [there.perm[axis] for axis in op.perm] != list(range(op.tensor.rank)):
        return None
    return b.reshape(_written(b, viewed(there.x), [there], op.x), op.tensor.shape)


def through_offsets(op: nn.Scatter, b: nn.Builder) -> Value | None:
    """Rewrites a scatter of single elements whose indices are a view of the state's own offsets."""
    numbers, view = _traced(op.indices)
    is_view = isinstance(numbers.owner, nn.Iota) and tensor(numbers).size == op.tensor.size and op.tensor.rank == 1
    if is_view and view and op.combine == "replace" and _is_worth_it(op.x):
        return b.reshape(_written(b, viewed(op.x), view, op.updates), op.tensor.shape)
    return None


def through_row(op: nn.Scatter, b: nn.Builder) -> Value | None:
    """Rewrites a scatter that replaces one fixed row with a changed copy of itself."""
    index = nn.constant_of(op.indices)
    if index is None or index.size != 1 or op.combine != "replace" or not _is_worth_it(op.x):
        return None
    if not 0 <= index.item() < op.tensor.static_shape[0]:
        return None
    view = [_along(op.x, 0, index.item(), 1, b)]
    if not _scatter_into(op.updates, viewed(op.x), view):
        return None
    return b.reshape(_written(b, viewed(op.x), view, op.updates), op.tensor.shape)


def through_concat(op: nn.Concat, b: nn.Builder) -> Value | None:
    """Rewrites a concatenation of a new part with the slices of the state before and after it."""
    start: Dim = 0
    bases, changed = set(), []
    for part in op.parts:
        kept, size = producer(part, nn.Slice), tensor(part).shape[op.axis]
        if (
            kept
            and tensor(kept.x) == op.tensor
            and _signature([kept]) == _signature([_along(kept.x, op.axis, start, size, b)])
        ):
            bases.add(kept.x)
        else:
            changed.append((part, start, size))
        start += size
    if len(bases) != 1 or len(changed) != 1 or not _is_worth_it(base := bases.pop()):
        return None
    ((part, start, size),) = changed
    return b.reshape(_written(b, viewed(base), [_along(base, op.axis, start, size, b)], part), op.tensor.shape)


def through_select(op: nn.Select, b: nn.Builder) -> Value | None:
    """Rewrites a select whose constant mask picks one index of an axis."""
    mask = nn.constant_of(op.condition)
    if mask is None or mask.sum() != 1 or mask.size == 1 or tensor(op.y) != op.tensor or not _is_worth_it(op.y):
        return None
    axis = int(np.argmax(mask.shape))
    if mask.shape[axis] != mask.size or tensor(op.x).shape[axis] != 1:
        return None
    view = _along(op.y, axis, int(mask.argmax()), 1, b)
    return b.reshape(_written(b, viewed(op.y), [view], b.broadcast(op.x, view.tensor.shape)), op.tensor.shape)


def _is_worth_it(base: Value) -> bool:
    of = tensor(base)
    return of.is_static and of.max_bytes >= _LEAST_BYTES and of.quant is None and lies_in_state(base)


def _along(x: Value, axis: int, start: Dim, size: Dim, b: nn.Builder) -> nn.Slice:
    """Inserts a slice that only serves to describe a view, and is later erased as dead."""
    shape = tensor(x).shape
    starts, sizes = replaced((0,) * len(shape), axis, start), replaced(shape, axis, size)
    b.insert(view := nn.Slice(x, starts, sizes, (1,) * len(shape)))
    return view


def _traced(value: Value, base: Value | None = None) -> tuple[Value, View]:
    """Follows a view back as far as it goes, or to `base`."""
    view = []
    while (value := viewed(value)) is not base and isinstance(op := value.owner, nn.Slice | nn.Transpose):
        view.append(op)
        value = op.x
    return value, view


def _signature(view: View) -> object:
    """Returns a key that is equal for views of the same elements. A contiguous view's key ignores its shape."""
    offsets = [offset for step in view for _, offset in distances(step)]
    if view and len(offsets) == len(view):
        return sum(offsets), view[0].tensor.size
    return [(step.name, tensor(step.x).shape, step.properties) for step in view]


def _scatter_into(part: Value, base: Value, view: View) -> nn.Scatter | None:
    """Returns the producer of `part`, if it is a scatter into this same view."""
    if (scatter := producer(viewed(part), nn.Scatter)) is None or not scatter.tensor.is_static:
        return None
    origin, steps = _traced(scatter.x, base)
    return scatter if origin is base and _signature(steps) == _signature(view) else None


def _written(b: nn.Builder, base: Value, view: View, part: Value) -> Value:
    """Builds the rows of `base` with `part` written to the view.

    If `part` is itself a scatter into that view, only the scattered rows are written.
    """
    if inner := _scatter_into(part, base, view):
        length, *row = inner.tensor.static_shape
        run = _run(view, width := math.prod(row))
        starts = b.unsqueeze(b.mul(b.emit(nn.WrapIndex(inner.indices, length)), width), 1)
        offsets = b.reshape(b.add(starts, b.mul(b.iota(width // run), run)), (-1,))
        part, combine = inner.updates, inner.combine
    else:
        run = _run(view, 0)
        offsets, combine = b.mul(b.iota(tensor(part).size // run), run), "replace"
    for step in view:
        offsets = _in_operand(b, step, offsets)
    return b.emit(nn.Scatter(b.reshape(base, (-1, run)), b.div(offsets, run), b.reshape(part, (-1, run)), combine))


def _run(view: View, width: int) -> int:
    """Returns the longest run of elements that divides `width`, and is aligned and contiguous in the base."""
    for step in view:
        together = 1
        for axis, extent in reversed(list(enumerate(tensor(step.x).shape))):
            if isinstance(step, nn.Transpose):
                pieces = [extent] if step.perm[axis] == axis else [1]
            else:
                pieces = [extent, step.starts[axis], step.sizes[axis]] if step.steps[axis] == 1 else [1]
            common = math.gcd(*(piece if isinstance(piece, int) else 1 for piece in pieces))
            together *= common
            if common != extent:
                break
        width = math.gcd(width, together)
    return width


def _in_operand(b: nn.Builder, step: nn.Slice | nn.Transpose, offsets: Value) -> Value:
    """Turns offsets in the result of a step into offsets in its operand."""
    sizes, extents = step.tensor.shape, tensor(step.x).shape
    terms = []
    for axis, size in enumerate(sizes):
        index = b.apply(nn.Rem, b.div(offsets, dims.product(sizes[axis + 1 :])), size)
        if isinstance(step, nn.Slice):
            index = b.add(b.mul(index, step.steps[axis]), step.starts[axis])
        own = step.perm[axis] if isinstance(step, nn.Transpose) else axis
        terms.append(b.mul(index, dims.product(extents[own + 1 :])))
    return reduce(b.add, terms)
