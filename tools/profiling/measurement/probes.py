"""Compiles the artifacts that `measure` times, and describes the work in each of their regions.

The descriptions are plain data, so that the times may come from another machine and be fitted later.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

import intarsia
from intarsia.dialects import host, nn
from intarsia.dialects.base import Op
from intarsia.dialects.kernel import computed
from intarsia.dialects.types import Array
from intarsia.passes.backend import CPU, PORTABLE, Backend
from intarsia.passes.base import blocks
from intarsia.passes.fuse import groups
from intarsia.passes.outline import Inline, Outline, graphs
from intarsia.passes.placement import tags
from intarsia.passes.placement.rehearsal import footprint_of, label
from intarsia.passes.placement.trips import loop_key
from intarsia.passes.placement.workload import Workload, signature, workloads
from intarsia.passes.tally import Tally
from intarsia.tools.driver.results import Ir

Feed: TypeAlias = Mapping[str, Array] | Sequence[str]
"""The inputs that a user gives for a model: arrays by name, or files as `--input` takes them."""
Role: TypeAlias = Literal["network", "sampler", "model", "memory"]
"""A built-in network calibrates the rates, and with the samplers also the steps. A user's model has each op's time
stored, and a memory probe finds caches."""


class Sample(Struct):
    """The work and the measured time of one region."""

    ops: list[tuple[str, Workload]]
    """The signature and the workload of each op."""
    crossings: list[tuple[int, int]]
    """The bytes and the number of conversions of each tensor that enters or leaves a device's region."""
    time_us: float = 0
    calls: float = 1
    kernels: list[Tally] = []
    """The kernels of a native region. The sources in their tallies are indices into `ops`."""
    kernels_us: list[float] = []
    footprint: int = 0
    """The footprint of the backend's kernels in the region's block."""


class Loop(Struct):
    """A loop, whose trips are the calls of a region in its body for each call of one beside it."""

    key: str
    inside: str
    beside: str | None
    """This is None in the outermost block, which runs once."""
    trips: float = 0


class Run(Struct):
    """A whole run on the host."""

    time_us: float
    working_us: float
    """The part of that time which kernels took."""
    tensors: int
    calls: float


class Probe(Struct):
    """One artifact to time, with a sample for each of its regions."""

    backend: str
    is_device: bool
    subject: str
    role: Role
    is_apart: bool
    """Whether each fused group is a region of its own, rather than the regions being as large as they can be."""
    regions: dict[str, Sample]
    tensors: int = 0
    """The number of inputs and outputs."""
    loops: list[Loop] = []
    run: Run | None = None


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
        graph = graphs(whole)[0]
        for is_apart in (False, True):
            module = _apart(whole.clone()) if is_apart else whole
            if regions := self._samples(module):
                probe = Probe(self.backend.name, self.backend.is_device, subject, role, is_apart, regions)
                probe.tensors, probe.loops = len(graph.inputs + graph.outputs), _loops(module)
                planned = intarsia.compile(module, fallback=False, emit="plan", **options).module
                artifact = bytes(intarsia.compile(planned, fallback=False, **options))
                self._add_kernels(regions, planned)
                yield probe, artifact
            # Kernels that are timed one by one need no regions of their own.
            if role != "network" and (role != "model" or any(sample.kernels for sample in regions.values())):
                return

    def _samples(self, module: ModuleOp) -> dict[str, Sample]:
        regions, samples = host.regions(module), dict[str, Sample]()
        for block in (block for graph in graphs(module) for block in blocks(graph)):
            called = [regions[op.callee] for op in block.ops if isinstance(op, host.Call)]
            work = workloads(op for region in called for op in computed(region))
            samples |= {each.symbol: self._sample(each, work) for each in called if each.backend == self.backend.name}
        return samples

    def _sample(self, region: host.Region, work: Mapping[Op, Workload]) -> Sample:
        """Describes a region. A native one's ops are labelled, so that its kernels can be traced back to them."""
        for number, op in enumerate(computed(region) if region.is_native else ()):
            label(op, number)
        crossing = () if region.is_native else (*region.signature[0], *region.signature[1])
        crossings = [(each.max_bytes, len(self.backend.conversions(each))) for each in crossing]
        return Sample([(signature(op), work[op]) for op in computed(region)], crossings)

    def _add_kernels(self, samples: Mapping[str, Sample], planned: ModuleOp) -> None:
        """Counts the kernels of each native region, which planning has put in their final order."""
        regions = host.regions(planned)
        for block in (block for graph in graphs(planned) for block in blocks(graph)):
            called = [op.callee for op in block.ops if isinstance(op, host.Call) and op.callee in samples]
            kernels = {name: self.backend.tally(regions[name]) for name in called if regions[name].is_native}
            footprint = footprint_of(tally for tallies in kernels.values() for tally in tallies)
            for name, tallies in kernels.items():
                samples[name].kernels, samples[name].footprint = tallies, footprint


def _loops(module: ModuleOp) -> list[Loop]:
    def first_call(block: Block) -> str | None:
        return next((op.callee for op in block.ops if isinstance(op, host.Call)), None)

    loops = []
    for graph in graphs(module):
        for block in blocks(graph):
            beside = None if block is graph.block else first_call(block)
            for op in block.ops if beside or block is graph.block else ():
                if isinstance(op, nn.Loop) and (inside := first_call(op.body.block)):
                    loops.append(Loop(loop_key(op), inside, beside))
    return loops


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
