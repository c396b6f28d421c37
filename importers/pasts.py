"""`--context` for a model that takes its past keys and values as inputs, and gives them back with new rows appended.

Each such pair of an input and an output becomes a cache in the session's state. The model is read with a symbol for
the length of its past, which the graph then takes from its own count of positions. A static cache, which comes back at
the same size with some rows written, becomes state as it is.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.host import viewed
from intarsia.dialects.types import BOOL, F32, DType
from intarsia.importers import metadata
from intarsia.importers.common.caches import Context
from intarsia.importers.common.states import add_state, remove_output, replace_input, set_state
from intarsia.importers.sizes import Input, Sizes
from intarsia.support.errors import OptionError

_PAST, _TOTAL = "past", "past + tokens"
_POSITIONS = ("position_ids", "cache_position")


@dataclass(frozen=True)
class ContextSizes(Sizes):
    """Sets the free sizes of the inputs by their roles, since exporters' names for them are not to be trusted.

    After the batch, the free axis of a past is its length, a mask's last axis spans all positions, and any other
    counts the run's tokens.
    """

    def resolve(self, inputs: Sequence[Input]) -> list[Shape]:
        assert self.context is not None
        if not any(_is_past(each) and _free_axes(each) for each in inputs):
            return Sizes.resolve(self, inputs)
        own = (each.shape[axis] for each in inputs if each.shape and not _has_role(each) for axis in _free_axes(each))
        name = next((name for name in own if isinstance(name, str)), "tokens")
        count = self.dims.get(name, dims.symbol(name, 1, self.context))
        past = dims.symbol(_PAST, 0, self.context - 1)
        renamed = [_renamed(each, name) for each in inputs]
        used = {size for each in renamed for size in each.shape or ()}
        known = {
            label: size for label, size in {name: count, _PAST: past, _TOTAL: past + count}.items() if label in used
        }
        return Sizes.resolve(replace(self, dims={**self.dims, **known}), renamed)


def _is_past(input: Input) -> bool:
    return "past" in input.name.lower() and len(input.shape or ()) > 2


def _has_role(input: Input) -> bool:
    return _is_past(input) or "mask" in input.name.lower()


def _free_axes(input: Input) -> list[int]:
    shape = input.shape or ()
    return [axis for axis, size in enumerate(shape) if not isinstance(size, int) and (axis or len(shape) == 1)]


def _renamed(input: Input, tokens: str) -> Input:
    if not (free := _free_axes(input)) or input.shape is None:
        return input
    names = dict.fromkeys(free, tokens)
    if _has_role(input):
        names = {free[-1]: _PAST} if _is_past(input) else names | {free[-1]: _TOTAL}
    return replace(input, shape=tuple(names.get(axis, size) for axis, size in enumerate(input.shape)))


def _pairs(graph: nn.Graph) -> Iterator[tuple[str, str, nn.Concat]]:
    """Finds each input and output that differ only by the rows that a concat appends."""
    inputs: dict[Value, str] = dict(zip(graph.block.args, graph.inputs))
    for output, value in zip(graph.outputs, nn.yielded(graph.block)):
        if isinstance(op := viewed(value).owner, nn.Concat) and len(op.parts) == 2 and op.parts[0] in inputs:
            yield inputs[op.parts[0]], output, op


def note_pasts(graph: nn.Graph) -> None:
    if any(isinstance(op.tensor.shape[op.axis], dims.Expr) and "past" in name.lower() for name, _, op in _pairs(graph)):
        logging.getLogger("intarsia").warning(
            "The model copies its past keys and values in every run. With --context TOKENS in place of their --dim, "
            "the session keeps them."
        )


def keep_pasts(graph: nn.Graph, context: int, narrowest: DType) -> None:
    """Turns past inputs into caches, and drops the padding mask and the positions from the graph's inputs.

    A float32 past is stored as `narrowest`.
    """
    past = dims.symbol(_PAST, 0, context - 1)
    pairs = [pair for pair in _pairs(graph) if tensor(pair[2].parts[0]).shape[pair[2].axis] == past]
    if not pairs and all(past not in tensor(given).shape for given in graph.block.args):
        _keep_static_caches(graph, context)
        return
    if len(counts := {tensor(op.parts[1]).shape[op.axis] for _, _, op in pairs}) != 1:
        raise OptionError(
            "--context needs outputs that are each a past input with this run's rows appended. Leave it out, and "
            "give the length of the past with --dim."
        )
    kept = Context.of(graph, context, count := counts.pop())
    b = _after(kept.filled)
    last = start = b.sub(kept.filled, count)
    if isinstance(past, dims.Expr):
        last = b.emit(nn.Truncate(b.constant(np.empty((context - 1, 0), BOOL)), start, 0, past))
    for name, output, op in pairs:
        remove_output(graph, output)
        stored = narrowest if op.tensor.dtype == F32 else op.tensor.dtype
        op.value.replace_all_uses_with(_appended(kept, name, op, stored))
        graph.block.erase_op(op)
    b = _after(last)
    for name, given in list(zip(graph.inputs, graph.block.args)):
        of = tensor(given)
        if name in graph.state_names:
            state = graph.block.args[len(graph.inputs) + graph.state_names.index(name)]
            replace_input(graph, name, _first_rows(b, state, of.shape, of.shape.index(past), of.dtype))
        elif name in _POSITIONS:
            replace_input(graph, name, b.broadcast(b.cast(b.reshape(kept.positions, (count,)), of.dtype), of.shape))
        elif of.rank == 2 and of.shape[1] == past + count and "mask" in name.lower():
            replace_input(graph, name, b.full(of.shape, 1, of.dtype))
        elif any(set(dims.symbols(size)) & set(dims.symbols(past)) for size in of.shape):
            raise OptionError(
                f"The input '{name}' grows with the past, and is no past that an output continues. Leave out "
                "--context, and give the length of the past with --dim."
            )


def _after(value: Value) -> nn.Builder:
    op = value.owner
    assert isinstance(op, nn.NnOp) and op.parent is not None
    return nn.Builder(op.parent, op.next_op, "context")


def _keep_static_caches(graph: nn.Graph, context: int) -> None:
    """Keeps each input of `context` positions that an output gives back with some rows written.

    The caller still says where the rows go. Entries share the caches that their signatures name alike.
    """
    inputs: dict[Value, str] = dict(zip(graph.block.args, graph.inputs))
    pairs = {
        inputs[given]: output
        for output, value in zip(graph.outputs, nn.yielded(graph.block))
        if (given := _before_writes(value)) in inputs and given is not viewed(value) and tensor(given) == tensor(value)
    }
    kinds = {name: tensor(given) for given, name in inputs.items() if name in pairs and tensor(given).is_static}
    if not kinds:
        raise OptionError(
            "--context is for a Hugging Face model, or for one that takes a cache of keys and values as inputs and "
            "gives it back as outputs. Leave it out."
        )
    if not (kept := {name: of for name, of in kinds.items() if context in of.shape}):
        name, of = next(iter(kinds.items()))
        raise OptionError(f"The model's cache '{name}' is a {of}. Give --context the number of its positions.")
    aliases = [metadata.aliases_of(graph, side) for side in ("input", "output")]
    for name, of in kept.items():
        shared = next((alias for alias in aliases[0] if aliases[0][alias] == name), name)
        replace_input(graph, name, add_state(graph, shared, of))
        set_state(graph, shared, remove_output(graph, pairs[name]))
    metadata.attach_aliases(graph, *aliases)


def _before_writes(value: Value) -> Value:
    """Follows a tensor back through scatters, and through the moves that bring its indexed axis to the front."""
    while isinstance(op := value.owner, nn.Scatter | nn.Reshape | nn.Transpose):
        value = op.x
    return value


def _appended(kept: Context, name: str, op: nn.Concat, dtype: DType) -> Value:
    b, rows = nn.Builder.before(op), op.parts[1]
    shape = tensor(rows).shape
    layout = (shape[0], dims.product(shape[1 : op.axis]), shape[op.axis], dims.product(shape[op.axis + 1 :]))
    cache = kept.append(b, name, b.reshape(rows, layout), dtype)
    return _first_rows(b, cache, op.tensor.shape, op.axis, op.tensor.dtype)


def _first_rows(b: nn.Builder, cache: Value, shape: Sequence[Dim], axis: int, dtype: DType) -> Value:
    whole = b.reshape(cache, (*shape[:axis], tensor(cache).shape[2], *shape[axis + 1 :]))
    return b.cast(b.slice(whole, axis, 0, shape[axis]), dtype)
