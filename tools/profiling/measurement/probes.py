"""Compiles the artifacts that `measure` times, and describes the work in each of their regions.

The descriptions are plain data, so that the times may come from another machine and be fitted later.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from msgspec import Struct, structs
from xdsl.dialects.builtin import ModuleOp

import intarsia
from intarsia.dialects import host
from intarsia.dialects.base import Op
from intarsia.dialects.kernel import computed
from intarsia.passes.backend import CPU, PORTABLE, Backend
from intarsia.passes.base import blocks
from intarsia.passes.fuse import groups
from intarsia.passes.outline import Inline, Outline, graphs
from intarsia.passes.placement import tags
from intarsia.passes.placement.workload import Workload, signature, workloads
from intarsia.runtime.record import RunRecord
from intarsia.tools.driver.results import Ir

Role: TypeAlias = Literal["network", "model", "memory"]
"""A built-in network calibrates the rates, a user's model has each op's time stored, and a memory probe finds
caches."""


class Sample(Struct):
    """The work and the measured time of one region."""

    ops: list[tuple[str, Workload]]
    """The signature and the workload of each op."""
    crossings: list[tuple[int, int]]
    """The bytes and the number of conversions of each tensor that enters or leaves a device's region."""
    time_us: float = 0
    calls: float = 1


class Probe(Struct):
    """One artifact to time, with a sample for each of its regions."""

    backend: str
    is_device: bool
    subject: str
    role: Role
    is_apart: bool
    """Whether each fused group is a region of its own, rather than the regions being as large as they can be."""
    regions: dict[str, Sample]

    def timed(self, records: Sequence[RunRecord]) -> Probe:
        """Returns the probe with the median time of a call for each region that ran."""
        times: dict[str, list[float]] = {}
        for record in records:
            own = [each for each in record.regions if each.region in self.regions]
            # The time that no region accounts for was spent in handing regions to the device.
            rest = max(record.time_us - sum(each.time_us for each in record.regions), 0) * self.is_device
            for each in own:
                times.setdefault(each.region, []).append(each.time_us + rest * record.complete / len(own))
        regions = {
            name: structs.replace(
                self.regions[name], time_us=max(statistics.median(each), 1e-3), calls=len(each) / len(records)
            )
            for name, each in times.items()
        }
        return structs.replace(self, regions=regions)


@dataclass(frozen=True)
class Prober:
    backend: Backend
    target: Mapping[str, Any]
    """The `target` and `cpu` keywords of `intarsia.compile`."""

    def probes(self, subject: str, role: Role, model: Ir) -> Iterator[tuple[Probe, bytes]]:
        """Yields a model's probes with their artifacts, or nothing if the backend takes none of its ops."""
        # On a user's model, portable kernels get only the ops that the CPU's own kernels leave to them.
        leftovers = self.backend.name == PORTABLE and role == "model"
        copying = replace(self.backend, keep_tensors=False)  # The link is fitted to every tensor at a region's edge.
        backends: list[str | Backend] = [CPU] if leftovers else [copying, *[CPU] * self.backend.is_device]
        options = {"backends": backends, **self.target}
        whole = intarsia.compile(model, emit="partition", partitioner="priority", **options).module
        for is_apart in (False,) if role == "memory" else (False, True):
            module = _apart(whole.clone()) if is_apart else whole
            if regions := self._samples(module):
                probe = Probe(self.backend.name, self.backend.is_device, subject, role, is_apart, regions)
                yield probe, bytes(intarsia.compile(module, fallback=False, **options))

    def _samples(self, module: ModuleOp) -> dict[str, Sample]:
        regions, work = host.regions(module), dict[Op, Workload]()
        for block in (block for graph in graphs(module) for block in blocks(graph)):
            called = (regions[op.callee] for op in block.ops if isinstance(op, host.Call))
            work |= workloads(op for region in called for op in computed(region))
        samples = {}
        for name, region in regions.items():
            if region.backend == self.backend.name:
                crossing = () if region.is_native else (*region.signature[0], *region.signature[1])
                crossings = [(each.max_bytes, len(self.backend.conversions(each))) for each in crossing]
                samples[name] = Sample([(signature(op), work[op]) for op in computed(region)], crossings)
        return samples


def _apart(module: ModuleOp) -> ModuleOp:
    """Cuts the regions of a partitioned module between fused groups."""
    for region in host.regions(module).values():
        for op in computed(region):
            tags.BACKEND.set(op, region.backend)
            tags.DRIVER.set(op, region.driver)
    Inline().run(module)
    number = 0
    for block in [block for graph in module.ops for block in blocks(graph)]:
        for group in groups(block):
            for previous, op in zip([None, *group], group):
                number += previous is None or tags.BACKEND.get(previous) != tags.BACKEND.get(op)
                tags.REGION.set(op, number)
    Outline().run(module)
    return module
