"""What ops, launches and crossings cost on the backends of one system."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from intarsia.dialects.base import Op
from intarsia.dialects.types import Tensor
from intarsia.passes.backend import PORTABLE, Backend
from intarsia.passes.placement.problem import Cost
from intarsia.passes.placement.system import Device, Link, System
from intarsia.passes.placement.workload import Workload, signature

PORTABLE_SPEED = 0.1
"""Of the CPU's tuned kernels, where the system does not say."""
ASSUMED_SPEED = 4.0
"""Of the CPU's speed, for an accelerator that the system does not describe."""


@dataclass(frozen=True)
class Prices:
    """For one backend. Rates are per nanosecond, since both throughput and bandwidth come in billions a second."""

    backend: Backend
    device: Device
    estimates: Mapping[Op, float] = field(default_factory=dict)
    """The backend's own, in microseconds."""

    @staticmethod
    def of(backend: Backend, system: System) -> Prices:
        cpu = system.devices["cpu"]
        if backend.name in system.devices:
            return Prices(backend, system.devices[backend.name])
        if not backend.is_device:
            return Prices(backend, cpu.faster(PORTABLE_SPEED if backend.name == PORTABLE else 1))
        link = Link(bandwidth_gb_s=cpu.bandwidth_gb_s / 2)
        return Prices(backend, msgspec.structs.replace(cpu.faster(ASSUMED_SPEED), link=link, launch_us=5.0))

    def compute(self, op: Op, work: Workload) -> Cost:
        if self.device.measured and (timed := self.device.measured.get(signature(op))) is not None:
            return self._working(timed)
        if op in self.estimates:
            return self._working(self.estimates[op])
        arithmetic = work.count / self.device.rate(work.arithmetic, work.kind) / 1e3
        return self._working(work.kernels * self.device.kernel_us + arithmetic + self._streaming(work.bytes))

    @property
    def launch(self) -> Cost:
        return self._working(self.device.launch_us)

    def crossing(self, crossing: Tensor) -> Cost:
        """Moving a tensor between the host and a region, either way, and converting it."""
        link, size = self.device.link, crossing.max_bytes
        copied = 0 if link.shared else size
        transfer = link.latency_us + (copied / link.bandwidth_gb_s / 1e3 if link.bandwidth_gb_s else 0)
        conversions = len(self.backend.conversions(crossing)) * self._through_memory(size)
        return self._working(transfer + conversions) + Cost(0, copied * link.energy_nj_per_byte / 1e3)

    def unfused(self, cut: Tensor) -> Cost:
        """Reading, in a kernel of its own, a value that would otherwise never have been stored."""
        return self._working(self._through_memory(cut.max_bytes))

    def _through_memory(self, size: int) -> float:
        return self.device.kernel_us + self._streaming(2 * size)

    def _streaming(self, size: int) -> float:
        return size / self.device.bandwidth_gb_s / 1e3

    def _working(self, microseconds: float) -> Cost:
        return Cost(microseconds, microseconds * self.device.watts)
