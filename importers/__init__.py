"""Imports model files into the `nn` dialect.

Each format has a reader: a module with `read(path, sizes) -> nn.Graph`, which is imported when it is first needed.
Another package names such a function in an `intarsia.importers` entry point.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from intarsia.dialects import dataflow, nn, text
from intarsia.dialects.base import ops
from intarsia.dialects.types import F32, DType
from intarsia.importers import formats
from intarsia.importers.common.noise import seed_draws
from intarsia.importers.entries import distinct_plans, graphs_of_ir, read_entries
from intarsia.importers.guards import guard
from intarsia.importers.pasts import ContextSizes, keep_pasts, note_pasts
from intarsia.importers.refusals import InvalidNode, no_size_suits
from intarsia.importers.sizes import DimOptions, ShapeOptions, Sizes, variants
from intarsia.support import limits
from intarsia.support.errors import ModelError, OptionError


def load(
    model: Any,
    shapes: ShapeOptions | None = None,
    dims: DimOptions | None = None,
    seed: int = 0,
    context: int | None = None,
    cache: DType = F32,
) -> ModuleOp:
    """Returns a module with a graph for each entry point and each combination of listed dimensions.

    `model` is a path, an `onnx.ModelProto`, a `torch.export.ExportedProgram`, or a mapping from entries' names to
    such models. IR comes back as it was written. With a `context`, past keys and values become state of type `cache`.
    """
    listed = variants(shapes or {}, dims or {})
    listed = [ContextSizes(each.shapes, each.dims, context=context) for each in listed] if context else listed
    if isinstance(model, Mapping):
        graphs = read_entries(model, listed, partial(_read, seed=seed, cache=cache))
    elif _kind(model) != "mlir":
        graphs = _read(model, listed, seed, cache)
    elif shapes or dims or context:
        raise OptionError(f"{model} is IR, whose types give its shapes. Leave out --shape and --dim, and --context.")
    else:
        return text.load(Path(model))
    return ModuleOp(list(distinct_plans(graphs)))


def _kind(model: Any) -> str:
    if isinstance(model, ModuleOp):
        return "mlir"
    return formats.of_file(Path(model)) if isinstance(model, str | os.PathLike) else formats.of_object(model)


def _read(model: Any, listed: Sequence[Sizes], seed: int, cache: DType) -> list[nn.Graph]:
    kind, source = _kind(model), Path(model) if isinstance(model, str | os.PathLike) else model
    if kind == "mlir":
        return graphs_of_ir(text.load(source) if isinstance(source, Path) else source.clone())
    found = (_read_at(sizes, kind, source) for sizes in listed)
    graphs = [graph for each in found for graph in (each if isinstance(each, list) else [each])]
    if context := listed[0].context:
        for graph in graphs:
            keep_pasts(graph, context, cache)
    else:
        note_pasts(graphs[0])
    return [finished(graph, seed) for graph in graphs]


def _read_at(sizes: Sizes, kind: str, source: Any) -> nn.Graph | list[nn.Graph]:
    try:
        return formats.reader(kind)(source, sizes)
    except InvalidNode as fault:
        if not sizes.symbols:
            raise
        raise no_size_suits(sizes.symbols, f"n{fault.subject[1:]}", fault.complaint) from None


def finished(graph: nn.Graph, seed: int = 0) -> nn.Graph:
    """Checks a graph that a reader has built, erases its dead ops, and adds guards on its sizes."""
    if not graph.outputs and not graph.states:
        raise ModelError("The model has no outputs, so there is nothing to compile. Export it again with its outputs.")
    sweep(graph.block)
    seed_draws(graph, seed)
    guard(graph)
    if (count := sum(1 for _ in graph.walk())) > limits.MAX_OPS:
        raise ModelError(f"The model has {count} ops, and the limit is {limits.MAX_OPS}. Compile it in parts.")
    return graph


def sweep(block: Block) -> None:
    """Erases dead ops, such as shape computations and weights that constant folding has replaced."""
    for op in reversed(ops(block)):
        if all(result.first_use is None for result in op.results) and not dataflow.has_effect(op):
            block.erase_op(op)
        for region in op.regions if op.parent else ():
            sweep(region.block)
