"""Prices ops, launches and transfers on the backends of one system."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from intarsia.dialects.base import Op
from intarsia.dialects.types import Tensor
from intarsia.passes.backend import PORTABLE, Backend
from intarsia.passes.placement.problem import Cost
from intarsia.passes.placement.rehearsal import rehearsed_us
from intarsia.passes.placement.system import DeviceDescription, Link, System
from intarsia.passes.placement.workload import Workload, layer_key, result_types, signature

PORTABLE_SPEED = 0.1
"""The speed of portable kernels relative to the CPU's tuned ones, if the system does not give it."""
ASSUMED_SPEED = 4.0
"""The speed relative to the CPU that is assumed of an accelerator which the system does not describe."""


def modelled_us(device: DeviceDescription, work: Workload) -> float:
    """Returns an op's modelled time. Weights stream in during the arithmetic, so only the slower of the two counts."""
    arithmetic = work.count / device.rate(work.arithmetic, work.kind) / 1e3
    busy = max(arithmetic, device.streaming_us(work.weight_bytes, work.footprint))
    return work.kernels * device.kernel_us + busy + device.streaming_us(work.bytes, work.bytes)


def described(system: System, name: str) -> DeviceDescription | None:
    """Returns the system's description of a backend's processor. `webgpu` runs on the same one as `gpu`."""
    if name == "webgpu" and name not in system.devices and "gpu" in system.devices:
        return msgspec.structs.replace(system.devices["gpu"], options={}, driver_version="")
    return system.devices.get(name)


def device_of(system: System, name: str, is_device: bool) -> DeviceDescription:
    """Returns a backend's description, or a guess from the CPU's if the system has none."""
    cpu = system.devices["cpu"]
    if (device := described(system, name)) is not None:
        return device
    if not is_device:
        return cpu.faster(PORTABLE_SPEED if name == PORTABLE else 1)
    link = Link(bandwidth_gb_s=cpu.bandwidth_gb_s / 2)
    return msgspec.structs.replace(cpu.faster(ASSUMED_SPEED), link=link, launch_us=5.0)


def overhead(system: System, runs: int = 0, tensors: int = 0, calls: int = 0) -> Cost:
    microseconds = system.overhead.of(runs, tensors, calls)
    return Cost(microseconds, microseconds * system.devices["cpu"].watts)


@dataclass(frozen=True)
class Prices:
    """The costs of one backend on one device."""

    backend: Backend
    device: DeviceDescription
    estimates: Mapping[Op, float] = field(default_factory=dict)
    """The backend's own estimates in microseconds, which replace the modelled times."""

    @staticmethod
    def of(backend: Backend, system: System) -> Prices:
        return Prices(backend, device_of(system, backend.name, backend.is_device))

    def estimating(self, members: Sequence[Op]) -> Prices:
        """Returns these prices with estimates for the ops of one block that the backend admits."""
        if not members:
            return self
        if self.device.step_ns and not self.backend.is_device:
            return replace(self, estimates=rehearsed_us(self.backend, self.device, members))
        return replace(self, estimates=self.backend.estimate(members))

    def compute(self, op: Op, work: Workload) -> Cost:
        if timed := self.device.measured:
            for key in (layer_key(op.source, op.kind, result_types(op)), signature(op)):
                if key in timed:
                    return self._working(timed[key])
        return self._working(self.estimates[op] if op in self.estimates else modelled_us(self.device, work))

    @property
    def launch(self) -> Cost:
        return self._working(self.device.launch_us)

    def crossing(self, crossing: Tensor) -> Cost:
        """Returns the cost of moving a tensor between the host and a region, in either direction, and converting it."""
        link, size = self.device.link, crossing.max_bytes
        copied = 0 if link.shared else size
        transfer = link.latency_us + (copied / link.bandwidth_gb_s / 1e3 if link.bandwidth_gb_s else 0)
        return self.staying(crossing) + self._working(transfer) + Cost(0, copied * link.energy_nj_per_byte / 1e3)

    def staying(self, crossing: Tensor) -> Cost:
        """Returns what a tensor costs at a region's edge if it stays on the device. It is kept in the host's form, so
        that the host's copy can replace it, and so it is still converted."""
        return self._working(len(self.backend.conversions(crossing)) * self._through_memory(crossing.max_bytes))

    def unfused(self, cut: Tensor) -> Cost:
        """Returns the cost of a lost fusion: one more kernel, and a write and a read of the tensor at the cut."""
        return self._working(self._through_memory(cut.max_bytes))

    def _through_memory(self, size: int) -> float:
        return self.device.kernel_us + self.device.streaming_us(2 * size, 2 * size)

    def _working(self, microseconds: float) -> Cost:
        return Cost(microseconds, microseconds * self.device.watts)
