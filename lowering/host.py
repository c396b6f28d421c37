"""Turns what is left of a graph after outlining into the host program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.ir import BlockArgument, Operation
from xdsl.rewriter import Rewriter

from intarsia.dialects import dataflow, host, nn
from intarsia.dialects.base import Value, tensor
from intarsia.passes.base import Pass
from intarsia.passes.rewriting import erase_dead
from intarsia.support.errors import ModelError, ShapeError


@dataclass(frozen=True)
class ConvertNnToHost(Pass):
    """Makes each outlined graph a `host.program`, and leaves each region only the results that it computes."""

    name = "convert-nn-to-host"

    def run(self, root: Operation) -> None:
        regions = host.regions(root)
        for graph in [op for op in root.regions[0].ops if type(op) is nn.Graph]:
            fields = {name: getattr(graph, name) for name in graph.fields}
            graph.detach_region(0)
            try:
                program = host.Program(**fields)
            except ShapeError as error:
                raise ModelError(f"@{graph.symbol} is not outlined: {error}. Partition it first.") from None
            program.attributes = dict(graph.attributes)
            Rewriter.replace_op(graph, program)
            for call in [op for op in program.walk() if isinstance(op, host.CallDelegate)]:
                _lift_views(call, regions)


def _lift_views(call: host.CallDelegate, regions: Mapping[str, host.Region]) -> None:
    """Removes each result that is only an argument, a constant or a duplicate. The caller uses the original."""
    region = regions[call.callee]
    twins = [region] + ([regions[region.fallback]] if region.fallback else [])
    origins = [host.viewed(value) for value in nn.yielded(region.block)]
    first = {origin: index for index, origin in reversed(list(enumerate(origins)))}
    kept = [index for index, origin in enumerate(origins) if first[origin] == index and _is_computed(origin)]
    if len(kept) == len(origins):
        return

    builder = nn.Builder.before(call)
    lean = call.updated(result_tensors=tuple(call.result_tensors[index] for index in kept))
    computed = dict(zip((origins[index] for index in kept), builder.insert(lean)))
    for result, origin in zip(call.results, origins):
        if isinstance(origin.owner, nn.Constant):
            (source,) = builder.insert(origin.owner.clone())
        else:
            source = call.inputs[origin.index] if isinstance(origin, BlockArgument) else computed[origin]
        if tensor(source) != tensor(result):
            (source,) = builder.insert(nn.Reshape(source, tensor(result)))
        result.replace_all_uses_with(source)
    Rewriter.erase_op(call)

    for twin in twins:
        results = nn.yielded(twin.block)
        assert twin.block.last_op is not None
        twin.block.last_op.operands = [results[index] for index in kept]
        erase_dead(value.owner for value in results if isinstance(value.owner, Operation))
    if not kept and not dataflow.has_effect(region):
        for op in (lean, *twins):
            Rewriter.erase_op(op)


def _is_computed(value: Value) -> bool:
    return not isinstance(value, BlockArgument) and not isinstance(value.owner, nn.Constant)
