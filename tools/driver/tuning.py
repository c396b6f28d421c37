"""Implements `--tune FILE`, which times the kernels that the file lacks, adds their best schedules, and uses it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Literal, cast

import msgspec
import numpy as np
import xxhash
from xdsl.dialects.builtin import ModuleOp

from intarsia.backends.cpu import Cpu
from intarsia.dialects import cpu, host, nn
from intarsia.dialects.base import Op, ops, tensor
from intarsia.dialects.target import PRECISIONS, Target
from intarsia.lowering.cpu import alternatives
from intarsia.lowering.processors import host_target
from intarsia.passes.backend import CPU
from intarsia.runtime.session import load
from intarsia.support.errors import OptionError
from intarsia.support.files import atomic_write
from intarsia.tools.driver.configuration import Configuration
from intarsia.tools.driver.gpu_tuning import tune_gpus
from intarsia.tools.driver.results import Artifact
from intarsia.tools.profiling.feeds import made_up
from intarsia.tools.profiling.profile import kernel_times

_TURNS = 15
_WORTHWHILE = 0.97
"""A schedule replaces the default only if it takes less than this share of its time, so noise changes nothing."""


class TuningFile(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1]
    schedules: dict[str, str]
    """The chosen schedules, keyed by a digest of the kernel's ops and types, and of the CPU's features or GPU
    backend."""


def tune(module: ModuleOp, path: Path, configuration: Configuration, finish: Callable[[ModuleOp], Artifact]) -> None:
    """Applies tuned schedules to a lowered module. `finish` compiles a trial module the rest of the way."""
    target, stored = configuration.target, _read(path)
    before, choose = dict(stored.schedules), _quickest if _runs_here(target) else None
    unmeasured = tune_gpus(module, configuration.placement.backend, _key, stored.schedules, choose)
    if not target.best_variant:
        unmeasured += _tune_cpu(module, stored.schedules, cast(Cpu, configuration.placement.backend(CPU)), finish)
    if unmeasured:
        message = f"{path} lacks {unmeasured} kernels, which cannot be measured for another processor."
        logging.getLogger("intarsia").warning(f"{message} They keep their default schedules.")
    if stored.schedules != before:
        with atomic_write(path) as stream:
            stream.write(msgspec.json.format(msgspec.json.encode(stored, order="sorted")) + b"\n")


def _quickest(times: np.ndarray) -> int:
    return int(np.argmin(times * np.where(np.arange(len(times)), 1, _WORTHWHILE)))


def _tune_cpu(module: ModuleOp, stored: dict[str, str], backend: Cpu, finish: Callable[[ModuleOp], Artifact]) -> int:
    """Tunes the CPU's kernels, and returns how many could not be measured."""
    target, machine = backend.target, backend.machine
    options = {key: alternatives.choices(kernel, machine) for key, kernel in _kernels(module, target)}
    named = {key: {alternatives.describe(choice): choice for choice in each} for key, each in options.items()}
    missing = {key: list(each) for key, each in named.items() if len(each) > 1 and stored.get(key) not in each}

    def adopt(root: ModuleOp, chosen: Mapping[str, str]) -> ModuleOp:
        for key, kernel in list(_kernels(root, target)):
            if choice := named[key].get(chosen.get(key, "")):
                alternatives.adopt(kernel, choice, machine)
        return root

    if missing and _runs_here(target):
        ranks = range(max(map(len, missing.values())))
        trials = [{key: names[min(rank, len(names) - 1)] for key, names in missing.items()} for rank in ranks]
        times = _times([finish(_keyed(adopt(module.clone(), stored | trial), target)) for trial in trials])
        stored |= {key: trials[_quickest(times.get(key, np.ones(len(trials))))][key] for key in missing}
        missing = {}
    adopt(module, stored)
    return len(missing)


def _read(path: Path) -> TuningFile:
    if not path.exists():
        return TuningFile(1, {})
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=TuningFile)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise OptionError(f"Cannot read {path} as tuning results: {error}. Give --tune another file.") from None


def _runs_here(target: Target) -> bool:
    here = host_target(*PRECISIONS)
    return target.image_kind == here.image_kind and set(target.features) <= set(here.features)


def _kernels(module: ModuleOp, target: Target) -> Iterator[tuple[str, cpu.Vectorized]]:
    for region in host.regions(module).values():
        yield from ((_key(op, target.features), op) for op in ops(region.block) if isinstance(op, cpu.Vectorized))


def _keyed(module: ModuleOp, target: Target) -> ModuleOp:
    """Names each kernel by its key, which is how a profile then reports it."""
    for key, kernel in _kernels(module, target):
        kernel.source = key
    return module


def _key(kernel: Op, processor: object) -> str:
    def text(op: Op) -> str:
        window = op.window if isinstance(op, nn.Conv | nn.Pool) else ""
        return f"{op.name} {window} {[str(tensor(value)) for value in op.operands]}"

    body = [text(op) for op in kernel.walk() if isinstance(op, nn.NnOp) and not isinstance(op, nn.Constant)]
    return xxhash.xxh64_hexdigest(repr((processor, body)).encode())


def _times(artifacts: list[Artifact]) -> dict[str, np.ndarray]:
    """Returns the time of each kernel that ran, in each artifact. Runs are interleaved to spread any noise."""
    sessions = [(load(bytes(artifact), profile=True), artifact.report()) for artifact in artifacts]
    feed = {each.name: made_up(each, np.random.default_rng(0)) for each in sessions[0][0].inputs}
    totals: dict[str, np.ndarray] = {}
    for turn in range(_TURNS):
        for number, (session, report) in enumerate(sessions):
            for kernel, time_us in kernel_times(session, report, feed, seconds=0.005):
                totals.setdefault(kernel["name"], np.zeros((_TURNS, len(sessions))))[turn, number] += time_us
    return {key: np.median(times, 0) for key, times in totals.items()}
