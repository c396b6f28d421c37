"""Finds how much of a cache crosses the link of a device that keeps caches between runs."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.ir import Block

from intarsia.dialects import host, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import Tensor
from intarsia.passes.backend import Backend


def moved(backend: Backend, value: Value, inside: Value | None = None) -> Tensor:
    """Returns the type of the data that is transferred in each run when `value` enters or leaves a region.

    That is the whole tensor, unless the device keeps it as a cache: then nothing is uploaded, and only the new rows are
    downloaded. If the region is already outlined, `inside` is the value that stands for `value` in its body.
    """
    own = inside or value
    if backend.keeps_caches and _is_cache(own):
        if _is_state(value):
            return tensor(value).with_shape((0,))
        if append := appended_by(own):
            return tensor(append.updates)
    return tensor(value)


def across(backend: Backend, call: host.Call, region: host.Region) -> tuple[list[Tensor], list[Tensor]]:
    """Returns what `moved` gives for each input of a call, and for each result."""
    inputs = [moved(backend, *pair) for pair in zip(call.inputs, region.block.args)]
    return inputs, [moved(backend, *pair) for pair in zip(call.results, nn.yielded(region.block))]


def appended_by(value: Value) -> nn.Scatter | None:
    """Returns the op that appended to a cache, if the value is that cache as the block yields it."""
    is_yielded = any(isinstance(use.operation, nn.Yield) for use in value.uses)
    return op if is_yielded and isinstance(op := host.viewed(value).owner, nn.Scatter) and op.appends else None


def _is_state(value: Value) -> bool:
    graph = value.owner.parent_op() if isinstance(value.owner, Block) else None
    return isinstance(graph, nn.Graph) and value in graph.block.args[len(graph.inputs) :]


def _is_cache(value: Value) -> bool:
    """Checks that a value is only attended to, appended to or passed on, and is not merely passed on."""
    uses = list(_uses_as_cache(value))
    return all(uses) and bool(uses or appended_by(value))


def _uses_as_cache(value: Value) -> Iterator[bool]:
    for op in (use.operation for use in value.uses):
        if isinstance(op, nn.Reshape):
            yield from _uses_as_cache(op.value)
        elif isinstance(op, nn.Scatter):
            yield op.appends and op.x is value
        elif not isinstance(op, nn.Yield):
            yield isinstance(op, nn.CacheAttention) and value in (op.keys, op.values)
