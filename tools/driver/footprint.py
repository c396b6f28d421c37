"""Counts where an artifact's bytes go, beside the bytes of the model's own weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import cast

from xdsl.dialects.builtin import ModuleOp

from intarsia.backends import Serializer
from intarsia.codegen.artifact import Blob, Entry
from intarsia.codegen.tables import Tables
from intarsia.dialects import cpu, host, nn
from intarsia.dialects.types import F32, Array
from intarsia.tools.reports.kernel_report import winograd_growth
from intarsia.tools.reports.report_format import Size


def model_weight_bytes(regions: Iterable[host.Region]) -> int:
    """Returns the bytes of the distinct constants in regions that are still in `nn`."""

    def stored_bytes(array: Array) -> int:  # Importers widen float16 weights.
        return array.nbytes // (2 if array.dtype == F32 and cpu.narrowest(array) != F32 else 1)

    payloads = {op.payload for region in regions for op in region.walk() if isinstance(op, nn.Constant)}
    return sum(stored_bytes(payload.array) for payload in payloads)


@dataclass
class Footprint:
    """The weights and the code that each backend has added to an artifact."""

    weights: Counter[str] = field(default_factory=Counter)
    blobs: dict[Blob, str] = field(default_factory=dict)

    def serialize(self, name: str, backend: Serializer, regions: Sequence[host.Region], tables: Tables) -> list[Entry]:
        before = tables.weights.size
        entries = list(backend.serialize(regions, tables))
        self.weights[name] += tables.weights.size - before
        self.blobs |= {entry.blob: name for entry in entries}
        return entries

    def report(self, module: ModuleOp) -> Size:
        code = Counter[str]()
        for blob, name in self.blobs.items():
            code[name] += len(blob.data)
        growth = {  # Plans share a layer's weights.
            cast(nn.Constant, kernel.find(nn.Conv).weight.owner).payload: added
            for kernel in module.walk()
            if isinstance(kernel, cpu.Tiled) and (added := winograd_growth(kernel))
        }
        return Size(
            weight_bytes=dict(+self.weights),
            code_bytes=dict(+code),
            winograd_bytes=sum(growth.values()),
            has_fallbacks=any(region.fallback for region in host.regions(module).values()),
        )
