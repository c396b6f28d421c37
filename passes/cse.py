"""Eliminates common subexpressions."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Operation

from intarsia.dialects import nn
from intarsia.dialects.base import ops
from intarsia.dialects.types import Payload
from intarsia.passes.base import Pass, blocks
from intarsia.passes.rewriting import replace

SAMPLE_ELEMENTS = 64


@dataclass(frozen=True)
class Cse(Pass):
    """Computes equal ops of a block once, and stores its equal constants once."""

    name = "cse"

    def run(self, root: Operation) -> None:
        for block in blocks(root):
            seen: dict[Hashable, nn.NnOp] = {}
            for op in ops(block):
                if not isinstance(op, nn.NnOp) or op.regions or op.has_effect or _only_widens(op):
                    continue
                if (first := seen.setdefault(_key(op), op)) is not op:
                    replace(op, *first.results)


def _only_widens(op: nn.NnOp) -> bool:
    """Checks for a rescale that only widens a layer's operand. Sharing one would tie its layers to one processor."""
    return isinstance(op, nn.Rescale) and op.widens


@dataclass(frozen=True, eq=False)
class _Contents:
    """Hashes a constant by a sample, so that a large weight is read in full only if another has the same sample."""

    payload: Payload

    def __hash__(self) -> int:
        array = self.payload.array
        return hash(array.flat[np.arange(0, array.size, 1 + array.size // SAMPLE_ELEMENTS)].tobytes())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Contents) and self.payload == other.payload


def _key(op: nn.NnOp) -> Hashable:
    operands = frozenset(op.operands) if isinstance(op, nn.Add | nn.Mul) else tuple(op.operands)
    parameters = frozenset((name, _exact(getattr(op, name))) for name in op.properties)
    return type(op), operands, parameters, op.tensor, frozenset(op.attributes.items())


def _exact(parameter: Hashable) -> Hashable:
    if isinstance(parameter, Payload):
        return _Contents(parameter)
    # -0.0 equals 0.0, but their hex forms differ.
    return parameter.hex() if isinstance(parameter, float) else parameter
