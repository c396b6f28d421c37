"""Finds the time of each step of native kernels, and the time that the host spends between kernels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from intarsia.dialects.types import Array
from intarsia.passes.placement.rehearsal import overlapped, waiting_us
from intarsia.passes.placement.system import DeviceDescription, Overhead
from intarsia.passes.tally import USUAL_NS
from intarsia.tools.profiling.measurement.fitting import least_squares, rounded
from intarsia.tools.profiling.measurement.probes import Probe

_BLUR_US = 0.02
"""The clock cannot tell times this short apart."""
_DOUBT = 0.15
"""A step's departure from its usual time weighs this much against a kernel's error. That settles the rare steps."""
_OUTLYING = 0.25
"""A relative error beyond this counts less than its square, so that one odd kernel does not bend the fit."""


def with_steps(device: DeviceDescription, probes: Sequence[Probe], threads: int) -> DeviceDescription:
    """Fits `step_ns` to the times of single kernels, by least relative error."""
    samples = (sample for probe in probes for sample in probe.regions.values())
    timed = [(tally, us, each.footprint) for each in samples for tally, us in zip(each.kernels, each.kernels_us)]
    if not timed:
        return device
    usual, totals = np.array([*USUAL_NS.values()]), [tally.totals for tally, _, _ in timed]
    counts = np.array([[each.get(step, 0) for step in USUAL_NS] for each in totals])
    counts /= np.array([[threads if tally.is_parallel else 1] for tally, _, _ in timed])
    waiting = np.array([waiting_us(device, tally, footprint) for tally, _, footprint in timed])
    times = np.array([time_us for _, time_us, _ in timed])

    def nanoseconds(point: Array) -> Array:
        """The first figure is the logarithm of the machine's slowness, and the others are each step's besides."""
        return np.asarray(usual * np.exp(point[0] + point[1:]))

    def errors(point: Array) -> Array:
        off = np.log((overlapped(counts @ nanoseconds(point) / 1e3, waiting) + _BLUR_US) / (times + _BLUR_US))
        return np.concatenate([off / (1 + (off / _OUTLYING) ** 2) ** 0.25, _DOUBT * point[1:]])

    found = nanoseconds(least_squares(errors, np.zeros(1 + len(usual))))
    return structs.replace(device, step_ns=dict(zip(USUAL_NS, map(rounded, found))), threads=threads)


def overhead_of(probes: Sequence[Probe]) -> Overhead:
    """Fits the overhead to the part of each run that its kernels leave, which only a short run shows well."""
    runs = [probe.run for probe in probes if probe.run]
    if not runs:
        return Overhead()
    counts = np.array([[1, run.tensors, run.calls] for run in runs])
    working, times = np.array([[run.working_us, run.time_us] for run in runs]).T
    usual = np.array([1, 0.1, 0.03])

    def errors(point: Array) -> Array:
        off = np.log((counts @ (usual * np.exp(point[0] + point[1:])) + working) / times)
        return np.concatenate([off, _DOUBT / 10 * point[1:]])

    point = least_squares(errors, np.zeros(4))
    run_us, tensor_us, call_us = map(rounded, usual * np.exp(point[0] + point[1:]))
    return Overhead(run_us=run_us, tensor_us=tensor_us, call_us=call_us)
