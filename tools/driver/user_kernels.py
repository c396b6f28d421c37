"""Runs the C kernel of a user's operator on this machine, for calibration and verification."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.base import Tensors, new_block, tensor
from intarsia.dialects.types import Array


def run_kernel(op: nn.Custom, arrays: Sequence[Array]) -> Array:
    """Computes an op whose sizes are all numbers."""
    inputs = tuple(tensor(value).with_shape(array.shape) for value, array in zip(op.inputs, arrays))
    artifact = _compiled(inputs, op.operator, op.outputs, op.output, (), op.code, op.function, op.arguments)
    with intarsia.load(artifact) as session:
        return session.run({f"x{index}": array for index, array in enumerate(arrays)})["y"]


@lru_cache(256)
def _compiled(inputs: Tensors, *parameters: Any) -> bytes:
    b = nn.Builder(block := new_block(inputs))
    b.insert(nn.Yield(tuple(b.insert(nn.Custom(tuple(block.args), *parameters)))))
    graph = nn.Graph("main", Region(block), tuple(f"x{index}" for index in range(len(inputs))), ("y",))
    return bytes(intarsia.compile(ModuleOp([graph])))
