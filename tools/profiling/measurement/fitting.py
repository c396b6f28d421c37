"""The figures of a device that best explain its timings. A predicted time is linear in their reciprocals."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from intarsia.dialects.types import Array
from intarsia.passes.backend import Backend
from intarsia.passes.placement.prices import Prices
from intarsia.passes.placement.system import Arithmetic, Device, Link, Throughput
from intarsia.passes.placement.workload import signature, workload
from intarsia.tools.profiling.measurement.sampling import Sample, Timings

_Term = str | tuple[Arithmetic, str]

_WHOLE_WEIGHT = 3.0
"""A model's regions as they are count for more than its groups, which cannot show fusion between them."""
_FASTEST = 1e4
"""Billions a second: for work that took no time that could be told apart from the rest."""


def fitted(backend: Backend, timings: Sequence[Timings], watts: float) -> Device:
    """Minimizes relative error, with each sample weighted by its share of its model's time."""
    rows = [
        (_terms(backend, sample), sample.time_us, weight * sample.time_us / sum(each.time_us for each in samples))
        for model in timings
        for samples, weight in ((model.whole, _WHOLE_WEIGHT), (model.apart, 1.0))
        for sample in samples
    ]
    names = list({name: None for terms, _, _ in rows for name, amount in terms.items() if amount})
    roots = np.sqrt([weight for _, _, weight in rows])
    shares = np.array([[terms.get(name, 0) / time for name in names] for terms, time, _ in rows])
    microseconds = dict(zip(names, least_squares(shares * roots[:, None], roots).tolist()))

    def rate(name: _Term) -> float:
        return _rounded(1e-3 / max(microseconds.get(name, 0), 1e-3 / _FASTEST))

    tables: dict[Arithmetic, dict[str, float]] = {}
    for name in sorted(name for name in names if isinstance(name, tuple)):
        tables.setdefault(name[0], {})[name[1]] = rate(name)
    return Device(
        watts=watts,
        launch_us=_rounded(microseconds.get("launches", 0)),
        kernel_us=_rounded(microseconds.get("kernels", 0)),
        bandwidth_gb_s=rate("bytes"),
        throughput={arithmetic: _throughput(rates) for arithmetic, rates in tables.items()},
        link=Link(bandwidth_gb_s=rate("crossed")) if microseconds.get("crossed") else Link(shared=True),
    )


def own_ops(prices: Prices, timings: Sequence[Timings]) -> dict[str, float]:
    """Microseconds by signature. A group's time is shared among its ops, and scaled so that a model's add up."""

    def computing(sample: Sample) -> float:
        overhead = prices.launch.latency_us + sum(prices.crossing(each).latency_us for each in sample.crossings)
        return max(sample.time_us - overhead, sample.time_us / 20)

    times = defaultdict(list)
    for model in (model for model in timings if model.apart):
        scale = sum(map(computing, model.whole)) / sum(map(computing, model.apart))
        for sample in model.apart:
            modelled = [prices.compute(op, workload(op)).latency_us for op in sample.ops]
            for op, share in zip(sample.ops, modelled):
                times[signature(op)].append(scale * computing(sample) * share / (sum(modelled) or 1))
    return {key: _rounded(statistics.fmean(each)) for key, each in times.items()}


def least_squares(matrix: Array, goal: Array) -> Array:
    """The solution with no negative entry, by coordinate descent."""
    gram, pull = matrix.T @ matrix, matrix.T @ goal
    solution = np.zeros(len(pull))
    for _ in range(3000):
        for index, row in enumerate(gram):
            solution[index] = max(solution[index] + (pull[index] - row @ solution) / row[index], 0)
    return solution


def _terms(backend: Backend, sample: Sample) -> Mapping[_Term, float]:
    """What multiplies each figure in the region's predicted time."""
    terms: dict[_Term, float] = defaultdict(float, {"launches": float(backend.is_device)})
    for work in map(workload, sample.ops):
        terms[work.arithmetic, work.kind] += work.count
        terms["kernels"] += work.kernels
        terms["bytes"] += work.bytes
    for crossing in sample.crossings:
        conversions = len(backend.conversions(crossing))
        terms["crossed"] += crossing.max_bytes
        terms["kernels"] += conversions
        terms["bytes"] += 2 * conversions * crossing.max_bytes
    return terms


def _throughput(rates: Mapping[str, float]) -> Throughput:
    """Work whose time was lost in that of other work is still no faster than multiply-adds are."""
    slowest, products = min(rates.values()), [rates[kind] for kind in ("conv", "depthwise", "matmul") if kind in rates]
    peak = max((rate for rate in products if rate < _FASTEST), default=_FASTEST)
    filled = {"conv": rates.get("matmul", slowest), "elementwise": slowest, **rates}
    return Throughput(**{kind: min(rate, peak) for kind, rate in filled.items()})


def _rounded(figure: float) -> float:
    return float(f"{figure:.4g}")
