"""Reads what `torch.export` makes. A .pt2 file needs neither PyTorch nor pickle."""

from __future__ import annotations

import io
import logging
from collections.abc import Collection
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from xdsl.ir import Region

from intarsia.dialects import nn
from intarsia.dialects.base import Value, new_block, ops
from intarsia.dialects.types import BOOL, I64, U8, Tensor
from intarsia.importers import custom
from intarsia.importers.common.states import stored_or_first
from intarsia.importers.refusals import blaming, refuse_missing
from intarsia.importers.sizes import DEFAULT_ROOM, Input, Sizes
from intarsia.importers.torch import archive, guards
from intarsia.importers.torch.aliasing import AliasedStorage
from intarsia.importers.torch.archive import Name, SavedProgram
from intarsia.importers.torch.node import Node
from intarsia.importers.torch.table import TABLE


def read(source: Any, sizes: Sizes) -> nn.Graph:
    """Reads a path or an `ExportedProgram`."""
    if not isinstance(source, Path):
        import_module("torch.export").save(source, saved := io.BytesIO())
        source = saved.getvalue()
    program = archive.read(source)
    refuse_missing(TABLE.missing(program.body), custom.defined())
    if any(meta.code == archive.BFLOAT16 for meta in program.body.tensors.values()):
        logging.getLogger("intarsia").warning("The model's bfloat16 tensors, inputs and outputs too, become float32.")
    with blaming("forward", "the exported graph"):
        inputs = _inputs(program, sizes)
        assumptions = guards.check(program, inputs)
        graph, changed = _graph(program, inputs, (), sizes.room)
        if siblings := sizes.siblings:
            changed = [name for name, path in program.paths.items() if name in changed or path in siblings.states]
            siblings.constants[sizes.entry] = {path for name, path in program.paths.items() if name not in changed}
        graph = _graph(program, inputs, changed, sizes.room)[0] if changed else graph
        graph.block.insert_ops_before(assumptions, ops(graph.block)[0])
        return graph


def _inputs(program: SavedProgram, sizes: Sizes) -> dict[str, Tensor]:
    names = [name.text for name in program.body.inputs if isinstance(name, Name) and name.text not in program.weights]
    metas = [(meta := program.body.tensors.get(name)) and meta.as_real for name in names]
    declared = [Input(name, meta.sizes, meta.example) if meta else Input(name, ()) for name, meta in zip(names, metas)]
    shapes = sizes.resolve(declared)
    return {name: Tensor(shape, meta.dtype if meta else I64) for name, meta, shape in zip(names, metas, shapes)}


def _graph(
    program: SavedProgram, inputs: dict[str, Tensor], states: Collection[str], room: int = DEFAULT_ROOM
) -> tuple[nn.Graph, list[str]]:
    """Builds the graph with the weights `states` as its state. Also returns the weights that it changes.

    A state starts as zeros, so a nonzero weight gets a second state that says whether it is initialized.
    """
    flagged = [name for name in states if np.ascontiguousarray(program.weights[name]).view(U8).any()]
    kept = [Tensor(program.weights[name].shape, program.weights[name].dtype) for name in states]
    block = new_block([*inputs.values(), *kept, *[Tensor((), BOOL)] * len(flagged)])
    b = Node(block, room=room, table=TABLE)
    start: dict[str, Value] = {name: b.constant(array) for name, array in program.weights.items()}
    flags = dict(zip(flagged, block.args[len(inputs) + len(states) :]))
    for name, argument in zip([*inputs, *states], block.args):
        start[name] = stored_or_first(b, flags[name], argument, start[name]) if name in flags else argument
    places = {name: AliasedStorage(value, name in states) for name, value in start.items()}
    frame = b.run(program.body, [places[item.text] if isinstance(item, Name) else item for item in program.body.inputs])

    results = [frame.place(name).read() for name in program.outputs.values()]
    final = {name: frame.place(program.updates.get(name, Name(name))).read() for name in program.weights}
    b.insert(nn.Yield((*results, *(final[name] for name in states), *(b.constant(True) for _ in flagged))))
    names = (*(program.paths[name] for name in states), *(f"{program.paths[name]} is set" for name in flagged))
    graph = nn.Graph("main", Region(block), tuple(inputs), tuple(program.outputs), len(names), state_names=names)
    return graph, [name for name, value in final.items() if value is not start[name]]
