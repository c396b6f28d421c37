"""Writes the system file of the machine that it runs on."""

from __future__ import annotations

import logging
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np

import intarsia
from intarsia.passes import backend_registry
from intarsia.passes.backend import CPU, PORTABLE, Backend
from intarsia.passes.placement import system
from intarsia.passes.placement.prices import Prices
from intarsia.passes.placement.system import Device, System
from intarsia.support.errors import Error, OptionError
from intarsia.tools.driver.configuration import Configuration
from intarsia.tools.driver.options import Options
from intarsia.tools.driver.progress import Progress
from intarsia.tools.driver.results import Ir
from intarsia.tools.profiling.measurement.fitting import fitted, own_ops
from intarsia.tools.profiling.measurement.networks import NETWORKS, Network
from intarsia.tools.profiling.measurement.sampling import Sampler, Timings

SIMULATED = ("npu", "dsp")


def measure(
    *models: Any,
    backends: str | Sequence[str | Backend] | None = None,
    backend_options: Mapping[str, Any] | None = None,
    threads: int = 1,
    drivers: Sequence[Any] = (),
    driver_options: Mapping[str, str] | None = None,
    seconds: float = 0.25,
    progress: bool = False,
    **options: Any,
) -> System:
    """Times built-in networks, and the ops of `models`, on the CPU and on `backends`: by default, a GPU if one works.

    Each artifact runs for `seconds`. The other keywords, such as `shapes`, are those of `compile`, for the models.
    """
    optional = ["gpu"] if backends is None and "gpu" in backend_registry.names() else []
    chosen = Options.of({"backends": backends or [*optional, CPU], "backend_options": backend_options})
    chosen = Options.of({"backends": [*(chosen.backends or ()), CPU], "backend_options": chosen.backend_options})
    loading = {"threads": threads, "drivers": drivers, "driver_options": driver_options}
    if simulated := [name for name in chosen.backends or () if name in SIMULATED]:
        raise OptionError(f"{simulated[0]} is simulated here, so its times would mean nothing. Describe it by hand.")
    samplers = {each.name: Sampler(each, seconds, loading) for each in Configuration(chosen).placement.offered}
    own = [intarsia.compile(model, emit="optimize", **options) for model in models]
    devices = {}
    with Progress(len(samplers) * (len(NETWORKS) + len(own)), progress) as shown, _without_notes():
        for name, sampler in samplers.items():
            try:
                devices[name] = _device(sampler, samplers[CPU], own, shown)
            except Error as error:
                if name not in optional:
                    raise
                logging.getLogger("intarsia").error(f"The file leaves out {name}: {error}")
    source = (
        f"Measured by `intarsia measure` on {platform.machine()}, with threads = {threads}. Watts are illustrative."
    )
    return System(version=system.VERSION, name="measured", source=source, devices=devices)


def _device(sampler: Sampler, cpu: Sampler, models: Sequence[Ir], progress: Progress) -> Device:
    backend, timings = sampler.backend, list[Timings]()
    networks = [network for network in NETWORKS if network.is_small or backend.name != PORTABLE]
    for network in NETWORKS:
        progress.begin(f"{backend.name}: {network.name}")
        timings += [sampler.time(_optimized(network))] if network in networks else []
    own = []
    for model in models:
        progress.begin(f"{backend.name}: your model")
        own += [sampler.time(model)] if backend.name != PORTABLE else []
    if not any(each.whole for each in timings + own):
        raise OptionError(f"{backend.name} takes no op of the networks that are timed. Give a model that it can run.")
    device = fitted(backend, timings + own, system.load(system.DEFAULT).devices[CPU].watts)
    busiest, _ = max(zip(networks, timings), key=lambda pair: sum(sample.time_us for sample in pair[1].whole))
    concurrent = not backend.is_device or sampler.works_beside(cpu, _optimized(busiest))
    return msgspec.structs.replace(device, measured=own_ops(Prices(backend, device), own), concurrent=concurrent)


def _optimized(network: Network) -> Ir:
    if not network.quantized:
        return intarsia.compile(network.module(), emit="optimize")
    samples = [np.random.default_rng(0).standard_normal(network.shape, np.float32)]
    return intarsia.compile(network.module(), emit="optimize", quantize="int8", calibration=samples, quantize_io="int8")


@contextmanager
def _without_notes() -> Iterator[None]:
    """Notes on how the built-in networks compiled are of no use to anyone."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    logging.getLogger("intarsia").addFilter(is_error)
    try:
        yield
    finally:
        logging.getLogger("intarsia").removeFilter(is_error)
