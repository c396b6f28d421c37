"""Finds the figures of a device that best explain the times of its probes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from intarsia.dialects.types import Array
from intarsia.passes.placement.prices import modelled_us
from intarsia.passes.placement.system import Arithmetic, Cache, DeviceDescription, Link, Throughput
from intarsia.tools.profiling.measurement.probes import Probe, Sample

_WHOLE_WEIGHT = 3.0
"""Whole regions weigh this much more in the fit than single groups, which cannot show fusion between groups."""
_LEAST, _MOST = 1e-4, 1e4
"""Every fitted figure stays between these bounds. One that reaches a bound was not determined by the probes."""
_SAME_LEVEL = 1.2
"""Two footprints whose bandwidths differ by less than this factor are served by the same level of memory."""


def memory_levels(probes: Sequence[Probe]) -> dict[str, Any]:
    """Returns a device's `caches` and `bandwidth_gb_s`, from products that do little but read their weights."""
    reads = sorted(
        (sum(work.weight_bytes for _, work in sample.ops), sample.time_us)
        for probe in probes
        for sample in probe.regions.values()
    )
    levels: list[Cache] = []
    for size, time_us in reversed(reads):
        if not levels or size / time_us / 1e3 > _SAME_LEVEL * levels[0].bandwidth_gb_s:
            levels.insert(0, Cache(size=size, bandwidth_gb_s=rounded(size / time_us / 1e3)))
    return {"caches": tuple(levels[:-1]), "bandwidth_gb_s": levels[-1].bandwidth_gb_s} if levels else {}


def fitted(probes: Sequence[Probe], watts: float, memory: Mapping[str, Any]) -> DeviceDescription:
    """Fits a device to its probes by least relative error, weighting each region by its share of its probe's time.

    `memory` is what `memory_levels` found. Where it is empty, one bandwidth is fitted with the rest.
    """
    samples = [sample for probe in probes for sample in probe.regions.values()]
    weights = np.concatenate([_shares(probe) * (1 if probe.is_apart else _WHOLE_WEIGHT) for probe in probes])
    classes = sorted({(work.arithmetic, work.kind) for sample in samples for _, work in sample.ops if work.count})
    names = [*classes, "kernel_us", *["bandwidth_gb_s"] * (not memory), *["launch_us", "link"] * probes[0].is_device]

    def device(logarithms: Array, polish: Callable[[float], float] = float) -> DeviceDescription:
        figures = dict(zip(names, map(polish, np.exp(logarithms))))
        tables: dict[Arithmetic, dict[str, float]] = {}
        for arithmetic, kind in classes:
            tables.setdefault(arithmetic, {})[kind] = figures.pop((arithmetic, kind))
        crossing = figures.pop("link", _MOST)
        link = Link(bandwidth_gb_s=crossing) if crossing < _MOST / 2 else Link(shared=True)
        throughput = {arithmetic: _throughput(rates) for arithmetic, rates in tables.items()}
        return DeviceDescription(watts=watts, throughput=throughput, link=link, **memory, **figures)  # type: ignore[arg-type]

    def errors(logarithms: Array) -> Array:
        trial = device(logarithms)
        return np.asarray(
            np.sqrt(weights) * np.log([_region_us(trial, each) / each.time_us + 1e-9 for each in samples])
        )

    return device(least_squares(errors, np.array([0.0 if name == "kernel_us" else 1.0 for name in names])), rounded)


def _shares(probe: Probe) -> Array:
    times = np.array([sample.time_us * sample.calls for sample in probe.regions.values()])
    return np.asarray(times / times.sum())


def _region_us(device: DeviceDescription, sample: Sample) -> float:
    return overhead_us(device, sample) + sum(modelled_us(device, work) for _, work in sample.ops)


def overhead_us(device: DeviceDescription, sample: Sample) -> float:
    """Returns what `Prices` charges for a region's launch and for its crossings."""
    copying = 1e-3 / device.link.bandwidth_gb_s if device.link.bandwidth_gb_s else 0
    return device.launch_us + sum(
        size * copying + conversions * (device.kernel_us + device.streaming_us(2 * size, 2 * size))
        for size, conversions in sample.crossings
    )


def least_squares(errors: Callable[[Array], Array], point: Array) -> Array:
    """Minimizes the squared errors by the Levenberg-Marquardt method, with finite differences."""
    damping, step, now = 0.1, 1e-4, errors(point)
    for _ in range(40):
        slopes = np.stack([(errors(point + step * axis) - now) / step for axis in np.eye(len(point))], 1)
        while damping < 1e6:
            move = np.linalg.solve(slopes.T @ slopes + damping * np.eye(len(point)), -slopes.T @ now)
            trial = np.clip(point + np.clip(move, -2, 2), np.log(_LEAST), np.log(_MOST))
            if (then := errors(trial)) @ then < now @ now:
                break
            damping *= 4
        if damping >= 1e6 or then @ then > now @ now * (1 - 1e-4):
            break
        point, now, damping = trial, then, damping / 4
    return point


def _throughput(rates: Mapping[str, float]) -> Throughput:
    slowest = min(rates.values())
    return Throughput(**{"conv": rates.get("matmul", slowest), "elementwise": slowest, **rates})


def rounded(figure: float) -> float:
    return float(f"{figure:.4g}")
