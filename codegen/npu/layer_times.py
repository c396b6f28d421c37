"""Finds the operator that does the work of each layer in Vela's estimates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from xdsl.ir import Block

from intarsia.codegen.npu import tosa
from intarsia.dialects import dataflow, npu
from intarsia.dialects.base import Value

_FOLLOWERS = (npu.Rescale, npu.Clamp, npu.Table, npu.Reshape, npu.Identity)
"""The NPU applies these to a result on its way out, at no cost."""


def cycles_by_operator(block: Block, layers: Iterable[Mapping[str, str]]) -> dict[str, int]:
    """Sums the rows of Vela's table of layers, by the name of each operator's result."""
    names, cycles = tosa.names_of(block), Counter[str]()
    values = {name: value for value, name in names.items()}
    for layer in layers:
        stem, is_inner, _ = layer["Name"].partition("_")
        if stem in values:
            worker = _worker(values[stem], layer["Original Operator"].lower(), bool(is_inner))
            cycles[names[worker]] += int(float(layer["Op Cycles"]))
    return dict(cycles)


def _worker(value: Value, kind: str, is_inner: bool) -> Value:
    """Finds the operator that does a layer's work.

    Vela names a layer after the last operator that it fused, and an inner step after a neighbouring tensor.
    """

    def is_of_kind(op: object) -> bool:
        return type(op).__name__.lower().startswith(kind)

    if is_inner and not is_of_kind(value.owner):
        for user in filter(is_of_kind, dataflow.users(value)):
            return user.value
    while not is_of_kind(op := value.owner) and isinstance(op, _FOLLOWERS) and isinstance(op.x.owner, npu.Tosa):
        value = op.x
    return value
