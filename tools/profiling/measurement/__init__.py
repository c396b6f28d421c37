"""Writes the system file of a machine, by timing probes on it and fitting the cost model to their times."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from msgspec import structs

import intarsia
from intarsia.passes.backend import CPU, PORTABLE, Backend
from intarsia.passes.placement import system
from intarsia.passes.placement.system import DeviceDescription, System
from intarsia.support.errors import Error, OptionError, RunError
from intarsia.tools.driver.configuration import Configuration
from intarsia.tools.driver.options import Options
from intarsia.tools.driver.progress import Progress
from intarsia.tools.driver.results import Ir
from intarsia.tools.profiling.measurement import elsewhere, fitting, own_models, steps
from intarsia.tools.profiling.measurement.here import ThisMachine
from intarsia.tools.profiling.measurement.networks import MEMORY_NETWORKS, NETWORKS, ProbeNetwork
from intarsia.tools.profiling.measurement.probes import Feed, Probe, Prober, Role
from intarsia.tools.profiling.measurement.samplers import SAMPLERS

SIMULATED = ("npu", "dsp")
_BUILT_IN = ("network", "sampler")


def measure(
    *models: Any,
    backends: str | Sequence[str | Backend] | None = None,
    threads: int = 1,
    drivers: Sequence[Any] = (),
    driver_options: Mapping[str, str] | None = None,
    seconds: float = 0.25,
    shell: str | None = None,
    emulator: str | None = None,
    inputs: Sequence[Feed | None] = (),
    **options: Any,
) -> System:
    """Times built-in networks, and the ops of `models`, on the CPU and on `backends`: by default, a GPU if one works.

    Each artifact runs for `seconds`. With `shell` or `emulator`, they run there and not in this process. `inputs`
    has the arrays that each model runs on, and those that it lacks are made up. The other keywords, such as `shapes`
    and `target`, are those of `compile`.
    """
    options["inputs"] = inputs
    if shell or emulator:
        with TemporaryDirectory(prefix="intarsia-") as folder:
            write_probes(folder, *models, backends=backends, threads=threads, seconds=seconds, **options)
            elsewhere.run_folder(Path(folder), shell, emulator)
            return from_probes(folder, f" under {emulator}, whose times are not a device's" if emulator else "")
    if options.get("target"):
        raise OptionError("Probes for a --target run elsewhere. Add --shell, --emulator or --write-probes.")
    optional = ["gpu"] if backends is None else []
    here = ThisMachine(seconds, {"threads": threads, "drivers": drivers, "driver_options": driver_options})
    timed, busiest = list[Probe](), dict[str, tuple[float, bytes]]()
    with _Campaign.of(models, backends or [*optional, CPU], **options) as campaign:
        for backend in campaign.backends:
            try:
                for probe, artifact, given in campaign.probes(backend):
                    timed.append(probe := _timed_here(probe, artifact, given, here))
                    if probe.role == "network" and not probe.is_apart:
                        time_us = sum(sample.time_us for sample in probe.regions.values())
                        busiest[backend.name] = max(busiest.get(backend.name, (0, b"")), (time_us, artifact))
            except Error as error:
                if backend.name not in optional:
                    raise
                timed = [probe for probe in timed if probe.backend != backend.name]
                logging.getLogger("intarsia").error(f"The file leaves out {backend.name}: {error}")
    found = _system(timed, f"on {campaign.configuration.target.architecture}", threads)
    for name in {probe.backend for probe in timed if probe.is_device} & busiest.keys():
        concurrent = here.run_side_by_side(busiest[name][1], busiest[CPU][1])
        found.devices[name] = structs.replace(found.devices[name], concurrent=concurrent)
    return found


def _timed_here(probe: Probe, artifact: bytes, given: Feed, here: ThisMachine) -> Probe:
    """A user's model that refuses made-up inputs gets no times, so that the rest of the measurement is not lost."""
    try:
        return here.timed(probe, artifact, given)
    except RunError as error:
        if probe.role != "model":
            raise
        if not probe.is_apart:
            advice = "Give it inputs that it takes, with --input."
            logging.getLogger("intarsia").error(f"The file leaves out {probe.subject}: {error} {advice}")
        return structs.replace(probe, regions={})


def write_probes(
    folder: str | os.PathLike[str],
    *models: Any,
    backends: str | Sequence[str | Backend] | None = None,
    threads: int = 1,
    seconds: float = 0.25,
    **options: Any,
) -> None:
    """Writes a folder to run on a device, which `from_probes` then reads."""
    with _Campaign.of(models, backends or CPU, **options) as campaign:
        probes = (each for backend in campaign.backends for each in campaign.probes(backend))
        target, cpu = campaign.configuration.target, options.get("cpu") or ""
        elsewhere.write_folder(Path(folder), probes, target, cpu, threads, seconds)


def from_probes(folder: str | os.PathLike[str], caveat: str = "") -> System:
    manifest = elsewhere.read_folder(Path(folder))
    found = _system(manifest.probes, f"on {manifest.target}{caveat}", manifest.threads)
    return structs.replace(found, target=manifest.target, cpu=manifest.cpu)


def _system(probes: Sequence[Probe], where: str, threads: int) -> System:
    watts, devices = system.load(system.DEFAULT).devices[CPU].watts, dict[str, DeviceDescription]()
    caches = fitting.memory_levels([probe for probe in probes if probe.role == "memory"])
    whole = [probe for probe in probes if probe.backend == CPU and probe.role in _BUILT_IN and not probe.is_apart]
    overhead = steps.overhead_of(whole)
    for name in dict.fromkeys(probe.backend for probe in probes):
        own = [probe for probe in probes if probe.backend == name and probe.role != "memory" and probe.regions]
        device = fitting.fitted(
            [each for each in own if each.role != "sampler"], watts, {} if own[0].is_device else caches
        )
        device = steps.with_steps(device, [probe for probe in own if probe.role in _BUILT_IN], threads)
        measured = own_models.own_ops(device, overhead, [probe for probe in own if probe.role == "model"])
        devices[name] = structs.replace(device, measured=measured)
    source = f"Measured by `intarsia measure` {where}, with threads = {threads}. Watts are illustrative."
    trips = own_models.own_trips([probe for probe in probes if probe.role == "model"])
    return System(
        version=system.VERSION, name="measured", source=source, overhead=overhead, trips=trips, devices=devices
    )


@dataclass(frozen=True)
class _Campaign:
    """The backends and models that one measurement times."""

    configuration: Configuration
    models: Sequence[tuple[Ir, Feed]]
    progress: Progress

    @staticmethod
    @contextmanager
    def of(
        models: Sequence[Any],
        backends: str | Sequence[str | Backend],
        progress: bool = False,
        inputs: Sequence[Feed | None] = (),
        **options: Any,
    ) -> Iterator[_Campaign]:
        if isinstance(inputs, Mapping) or len(inputs) not in (0, len(models)):
            raise OptionError("`inputs` is a list with an item for each model: its arrays by name, or None.")
        chosen = [*(Options.of({"backends": backends}).backends or ()), CPU]
        if simulated := [name for name in chosen if name in SIMULATED]:
            raise OptionError(f"{simulated[0]} is simulated, so its times would mean nothing. Describe it by hand.")
        machine = {name: options.pop(name, None) for name in ("target", "cpu", "backend_options")}
        configuration = Configuration(Options.of({"backends": chosen, **machine}))
        own = [intarsia.compile(model, emit="optimize", **options) for model in models]
        count = sum(len(_networks(backend)) + len(own) for backend in configuration.placement.offered)
        with Progress(count, progress) as shown, _without_notes():
            yield _Campaign(configuration, [(ir, feed or {}) for ir, feed in zip_longest(own, inputs)], shown)

    @property
    def backends(self) -> list[Backend]:
        return self.configuration.placement.offered

    def probes(self, backend: Backend) -> Iterator[tuple[Probe, bytes, Feed]]:
        options, is_used = self.configuration.options, False
        prober = Prober(backend, {"target": options.target, "cpu": options.cpu})
        for role, network in _networks(backend):
            self.progress.begin(f"{backend.name}: {network.name}")
            for each in prober.probes(network.name, role, _optimized(network)):
                is_used = True
                yield (*each, {})
        for number, (model, given) in enumerate(self.models, 1):
            self.progress.begin(f"{backend.name}: your model")
            for each in prober.probes(f"model {number}", "model", model):
                is_used = True
                yield (*each, given)
        if not is_used:
            raise OptionError(f"{backend.name} takes no op of the networks that are timed. Give a model that it runs.")


def _networks(backend: Backend) -> list[tuple[Role, ProbeNetwork]]:
    networks: list[tuple[Role, ProbeNetwork]] = [("network", network) for network in NETWORKS]
    networks += [("sampler", network) for network in SAMPLERS if backend.name in (CPU, PORTABLE)]
    networks += [("memory", network) for network in MEMORY_NETWORKS if backend.name == CPU]
    return [(role, network) for role, network in networks if network.is_small or backend.name != PORTABLE]


def _optimized(network: ProbeNetwork) -> Ir:
    if not network.quantized:
        return intarsia.compile(network.module(), emit="optimize", weights=network.weights)
    samples = [np.random.default_rng(0).standard_normal(network.shape, np.float32)]
    return intarsia.compile(network.module(), emit="optimize", quantize="int8", calibration=samples, quantize_io="int8")


@contextmanager
def _without_notes() -> Iterator[None]:
    """Silences the compiler's notes, which would only be about the built-in networks."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    logging.getLogger("intarsia").addFilter(is_error)
    try:
        yield
    finally:
        logging.getLogger("intarsia").removeFilter(is_error)
