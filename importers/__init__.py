"""Model files to `nn`.

Each format has a reader: a module with `read(path, sizes) -> nn.Graph`, which is imported when it is first needed.
Another package names such a function in an `intarsia.importers` entry point.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from intarsia.dialects import dataflow, nn, text
from intarsia.dialects.base import ops
from intarsia.importers import formats
from intarsia.importers.common.noise import seed_draws
from intarsia.importers.guards import guard
from intarsia.importers.sizes import DimOptions, ShapeOptions, Sizes, variants
from intarsia.support import limits
from intarsia.support.errors import ModelError, OptionError


def load(model: Any, shapes: ShapeOptions | None = None, dims: DimOptions | None = None, seed: int = 0) -> ModuleOp:
    """A module with one graph, or one for each combination of listed dimensions.

    `model` is a path, an `onnx.ModelProto` or a `torch.export.ExportedProgram`. IR comes back as it was written.
    """
    if isinstance(model, str | os.PathLike):
        model = Path(model)
        kind = formats.of_file(model)
    else:
        kind = formats.of_object(model)
    if kind == "mlir":
        if shapes or dims:
            raise OptionError(f"{model} is IR, whose types give its shapes. Leave out --shape and --dim.")
        return text.load(model)
    graphs = [_read(kind, model, sizes, seed) for sizes in variants(shapes or {}, dims or {})]
    for index, graph in enumerate(graphs[1:], 1):
        graph.symbol = f"{graph.symbol}_{index}"
    return ModuleOp(list(graphs))


def _read(kind: str, model: Any, sizes: Sizes, seed: int) -> nn.Graph:
    return finished(formats.reader(kind)(model, sizes), seed)


def finished(graph: nn.Graph, seed: int = 0) -> nn.Graph:
    """Checks a graph that a reader has built, clears its scaffolding away, and guards its sizes."""
    if not graph.outputs:
        raise ModelError("The model has no outputs, so there is nothing to compile. Export it again with its outputs.")
    _sweep(graph.block)
    seed_draws(graph, seed)
    guard(graph)
    if (count := sum(1 for _ in graph.walk())) > limits.MAX_OPS:
        raise ModelError(f"The model has {count} ops, and the limit is {limits.MAX_OPS}. Compile it in parts.")
    return graph


def _sweep(block: Block) -> None:
    """Erases the scaffolding of folded shape computations, and the weights that folding has replaced."""
    for op in reversed(ops(block)):
        if all(result.first_use is None for result in op.results) and not dataflow.has_effect(op):
            block.erase_op(op)
        for region in op.regions if op.parent else ():
            _sweep(region.block)
