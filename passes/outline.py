"""Moves each region that partitioning tagged out of its graph, and back."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from xdsl.ir import Block, Operation
from xdsl.rewriter import Rewriter

from intarsia.dialects import dataflow, host, nn
from intarsia.dialects.base import Op, ops, tensors_of
from intarsia.dialects.kernel import outline
from intarsia.passes.base import Pass, blocks
from intarsia.passes.density import tag_densities
from intarsia.passes.placement import tags
from intarsia.passes.placement.admission import label
from intarsia.passes.placement.graphs import contracted, topological
from intarsia.passes.placement.units import is_control
from intarsia.support.errors import ModelError
from intarsia.support.format import NATIVE_DRIVER


@dataclass(frozen=True)
class Outline(Pass):
    """Makes a `host.region` of the ops with one `backend` and `region` tag, and leaves a call in their place."""

    name = "outline"

    def run(self, root: Operation) -> None:
        counts = Counter(region.backend for region in host.regions(root).values())
        for graph in graphs(root):
            for block in blocks(graph):
                for region in _outline_block(block, counts):
                    root.regions[0].block.insert_op_before(region, graph)


@dataclass(frozen=True)
class Inline(Pass):
    """Puts the ops of each region back in place of its call, so that they can be partitioned again."""

    name = "inline"

    def run(self, root: Operation) -> None:
        regions = host.regions(root)
        for call in [op for graph in graphs(root) for op in graph.walk() if isinstance(op, host.CallDelegate)]:
            body = regions[call.callee].block
            for argument, operand in zip(body.args, call.inputs):
                argument.replace_all_uses_with(operand)
            for result, value in zip(call.results, nn.yielded(body)):
                result.replace_all_uses_with(value)
            for op in ops(body)[:-1]:
                body.detach_op(op)
                nn.Builder.before(call).insert(op)
            Rewriter.erase_op(call)
        for region in regions.values():
            Rewriter.erase_op(region)


def graphs(module: Operation) -> list[nn.Graph]:
    """Returns a module's graphs, or the programs that they became."""
    return [op for op in module.regions[0].ops if isinstance(op, nn.Graph)]


def _outline_block(block: Block, counts: Counter[str]) -> list[host.Region]:
    end, regions = block.last_op, []
    assert end is not None
    if any(map(tags.DRIVER.get, block.ops)):
        tag_densities(block)
    for members in _ordered_groups(block):
        first = members[0]
        if is_control(first) or isinstance(first, host.Call):
            block.insert_op_before(block.detach_op(first), end)
            continue
        backend, driver = tags.BACKEND.get(first), tags.DRIVER.get(first) or NATIVE_DRIVER
        if backend is None:
            raise ModelError(f"There is no backend for {label(first)}. Run `partition` before `outline`.")
        body, inputs, outputs = outline(members)
        for op in members:
            for tag in (tags.BACKEND, tags.DRIVER, tags.REGION):
                tag.set(op, None)
        regions.append(host.Region(f"{backend}_{counts[backend]}", body, backend, driver))
        counts[backend] += 1
        call = host.CallDelegate(inputs, regions[-1].symbol, tensors_of(outputs))
        block.insert_op_before(call, end)
        for inner, outer in zip(outputs, call.results):
            inner.replace_uses_with_if(outer, lambda use: use.operation.parent is not body.block)  # noqa: B023
    return regions


def _ordered_groups(block: Block) -> list[list[Op]]:
    before = dataflow.predecessors(block)
    gathered: dict[object, list[Op]] = {}
    for op in list(before)[:-1]:
        if not isinstance(op, nn.Constant):
            alone = is_control(op) or isinstance(op, host.Call)
            gathered.setdefault(op if alone else (tags.BACKEND.get(op), tags.REGION.get(op)), []).append(op)
    groups = list(gathered.values())
    order = topological(contracted(groups, before.__getitem__), lambda index: tags.REGION.get(groups[index][0]) or 0)
    if stuck := set(range(len(groups))) - set(order):
        culprit = label(groups[min(stuck)][0])
        raise ModelError(f"The region of {culprit} needs a result of one that needs it. Give them other numbers.")
    return [groups[index] for index in order]
