"""Finds the schedule of each GPU kernel that is quickest on this machine's device."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region

from intarsia.backends.gpu import Gpu
from intarsia.codegen import artifact
from intarsia.codegen.program import symbols_of, translate
from intarsia.codegen.tables import Tables
from intarsia.dialects import dataflow, dims, gpu, host, nn
from intarsia.dialects.base import Op, Value, new_block, ops, tensor, tensors_of
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import I64, U8, Array, Tensor
from intarsia.lowering.gpu.schedules import GpuModel, Schedule
from intarsia.passes.backend import Backend
from intarsia.passes.plan import plan_passes
from intarsia.runtime.session import load
from intarsia.support.errors import Error
from intarsia.tools.driver.results import Artifact

_MOST_REPEATS, _WORK = 16, 1 << 27
"""A trial repeats a kernel until it does about this much work, so that transfers do not hide the differences."""
_LEAST_TURNS, _MOST_TURNS, _SECONDS = 3, 15, 0.5
_LARGE_SIZE = 128
"""A size that varies is timed at its minimum, and at its maximum or this, whichever is less."""


def tune_gpus(
    module: ModuleOp,
    backend_of: Callable[[str], Backend],
    key_of: Callable[[Op, object], str],
    stored: dict[str, str],
    choose: Callable[[Array], int] | None,
) -> int:
    """Gives each kernel its stored schedule, or else times the candidates and stores the one that `choose` picks.

    Keys omit the target, so a schedule measured here serves an artifact for the web too. Returns how many kernels are
    left without a tuned schedule.
    """
    unmeasured, broken = set[str](), set[str]()
    for backend, kernel in _kernels(module, backend_of):
        key = key_of(kernel, (backend.name, backend.fp16))
        named = {_describe(each): each for each in GpuModel(backend.compute_units, backend.max_group).schedules(kernel)}
        if len(named) > 1 and stored.get(key) not in named:
            if choose is None:
                unmeasured.add(key)
            elif backend.name not in broken:
                try:
                    stored[key] = list(named)[choose(_times(kernel, list(named.values()), backend))]
                except Error as error:
                    broken.add(backend.name)
                    logging.getLogger("intarsia").warning(f"Cannot tune {backend.name}'s kernels. {error}")
        kernel.adopt(named.get(stored.get(key, ""), {}))
    return len(unmeasured)


def _kernels(module: ModuleOp, backend_of: Callable[[str], Backend]) -> Iterator[tuple[Gpu, gpu.GpuKernel]]:
    for region in host.regions(module).values():
        if isinstance(backend := backend_of(region.backend), Gpu):
            yield from ((backend, op) for op in ops(region.block) if isinstance(op, gpu.GpuKernel))


def _describe(schedule: Schedule) -> str:
    return " ".join(f"{name}={value}" for name, value in schedule.items())


def _times(kernel: gpu.GpuKernel, schedules: Sequence[Schedule], backend: Gpu) -> Array:
    """Returns each schedule's time, as a geometric mean over the sizes. Runs are interleaved to spread any noise."""
    symbols = sorted(dataflow.symbols(kernel), key=repr)
    ends = (
        {each: max(each.low, min(each.high, size)) for each in symbols}
        for size in (1, _LARGE_SIZE)[: 1 + bool(symbols)]
    )
    program = _trial(kernel, schedules, symbols, backend.name)
    regions, tables = list(host.regions(program.parent_op()).values()), Tables(symbols=symbols_of(program))
    entries = dict(zip((region.symbol for region in regions), backend.serialize(regions, tables)))
    contents = artifact.ArtifactContents([translate(program, entries, tables.weights)], tables.weights)
    medians = []
    with load(bytes(Artifact(contents)), fallback=False, threads=1) as session:
        for sizes in ends:
            feed = {
                name: _made_up(tensor(value), sizes, kernel) for name, value in zip(program.inputs, program.block.args)
            }
            session.run(feed)  # Some drivers build a kernel when it first runs.
            turns, end = list[list[float]](), time.perf_counter() + _SECONDS
            while len(turns) < (_MOST_TURNS if time.perf_counter() < end else _LEAST_TURNS):
                session.run(feed)
                assert session.last_run
                times = {each.region: each.time_us for each in session.last_run.regions}
                turns.append([times[region.symbol] for region in regions])
            medians.append(np.median(turns, 0))
    return np.asarray(np.exp(np.log(medians).mean(0)))


def _trial(
    kernel: gpu.GpuKernel, schedules: Sequence[Schedule], symbols: Sequence[dims.Symbol], name: str
) -> host.Program:
    """Builds a planned program with a region for each schedule. Its first inputs only give the symbols their values."""
    main = new_block([*(Tensor((dims.of(each),), U8) for each in symbols), *tensors_of(kernel.inputs)])
    work = max(
        dims.upper(max(op.macs, 16 * op.tensor.size, key=dims.upper))
        for op in kernel.block.ops
        if isinstance(op, nn.NnOp) and op.results
    )
    regions, results = [], list[Value]()
    for number, schedule in enumerate(schedules):
        body = new_block(tensors_of(kernel.inputs))
        for _ in range(min(_WORK // work + 1, _MOST_REPEATS)):
            body.add_op(twin := kernel.clone())
            twin.operands, twin.in_place = body.args, None
            twin.adopt(schedule)
        body.add_op(nn.Yield(tuple(twin.results)))
        regions.append(host.Region(f"trial_{number}", Region(body), name, name))
        main.add_op(
            call := host.CallDelegate(tuple(main.args[len(symbols) :]), regions[-1].symbol, tensors_of(kernel.results))
        )
        results += call.results
    main.add_op(nn.Yield(tuple(results)))
    inputs, outputs = (
        tuple(f"{letter}{number}" for number in range(len(each))) for letter, each in (("x", main.args), ("y", results))
    )
    module = ModuleOp([*regions, program := host.Program("main", Region(main), inputs, outputs)])
    for step in plan_passes():
        step.run(module)
    return program


def _made_up(of: Tensor, sizes: Mapping[dims.Symbol, Dim], kernel: gpu.GpuKernel) -> Array:
    """Makes up an input. Integers are 0, since they may be indices, except for the fill level of attention's cache."""
    shape = tuple(dims.upper(dims.substitute(size, sizes)) for size in of.shape)
    if of.dtype.kind == "f":
        return np.random.default_rng(0).uniform(0.1, 1, shape).astype(of.dtype)
    return np.full(shape, 4 * _LARGE_SIZE if isinstance(kernel, gpu.Attention) and of.dtype == I64 else 0, of.dtype)
