"""Implements `--max-ram`: cuts layers into strips, plans a copy to see its real size, and retries until it fits."""

from __future__ import annotations

import logging
from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp

from intarsia.dialects import host, nn, npu
from intarsia.dialects.base import Value, tensor, touched
from intarsia.dialects.nn.bands import INPUT_BAND
from intarsia.passes.backend import RAM_BUDGET, SAVES_MEMORY
from intarsia.passes.outline import graphs
from intarsia.passes.plan.check_plan import arena_use
from intarsia.passes.strips.band_input import has_rows
from intarsia.passes.strips.strip_layers import StripLayers
from intarsia.support.errors import OptionError
from intarsia.support.names import shortened
from intarsia.support.units import bytes_text
from intarsia.tools.driver.options import Options

_TRIES = 6
_NAME_LENGTH = 80


def ram_bytes(program: host.Program) -> int:
    """Returns the RAM that one thread needs: the arena, the states, the inputs and outputs, and an NPU's memory."""
    apart: list[Value] = list(program.block.args[len(program.inputs) * program.io_in_arena :])
    if not program.io_in_arena:
        apart += nn.yielded(program.block)[: len(program.outputs)]
    return (program.arena or 0) + sum(tensor(value).max_bytes for value in apart) + device_bytes(program).get("npu", 0)


def device_bytes(program: host.Program) -> dict[str, int]:
    """Returns each device's memory. In firmware an NPU's scratch is in the arena, so only its fast scratch counts."""
    fast_scratch = npu.fast_scratch_bytes(_networks(program))
    return ({"npu": fast_scratch} if fast_scratch else {}) | dict(program.spaces)


def _networks(program: host.Program) -> list[npu.Network]:
    return npu.networks(*host.called(program, host.regions(program.parent_op())))


def check_input_band(options: Options, module: ModuleOp) -> None:
    if options.input_band is None:
        return
    if options.input_band < 1:
        raise OptionError(f"--input-band must be at least 1 row, not {options.input_band}.")
    if options.emit is None:
        raise OptionError("Only firmware takes its input in bands. Add --emit c, or leave out --input-band.")
    if len(graphs(module)) > 1:
        raise OptionError("--input-band takes a model with one entry point. Compile each entry by itself.")
    if options.max_ram is None:
        logging.getLogger("intarsia").warning("--input-band saves no memory until --max-ram cuts layers into strips.")


def fit(
    module: ModuleOp, limit: int, io_in_arena: bool, plan: Callable[[ModuleOp], list[ModuleOp]], input_band: int = 0
) -> None:
    """Rewrites an optimized module to fit `limit` bytes. `plan` runs the remaining phases on a copy, per variant."""

    def largest(budget: int | None) -> host.Program:
        trial = module.clone()
        if budget is not None:
            StripLayers(budget, io_in_arena, input_band).run(trial)
        return max((program for planned in plan(trial) for program in _programs(planned)), key=ram_bytes)

    if ram_bytes(least := largest(None)) <= limit:
        return
    SAVES_MEMORY.set(module, True)
    budget = limit
    # Vela runs an NPU's layers in strips itself. The second try leaves room for what lies outside its scratch.
    for _ in range(2 if _networks(least) else 1):
        RAM_BUDGET.set(module, budget if _networks(least) else None)
        if (excess := ram_bytes(largest(None)) - limit) <= 0:
            return
        budget = max(budget - excess, 0)
    budget = limit
    for attempt in range(_TRIES):
        if (excess := ram_bytes(program := largest(budget)) - limit) <= 0:
            StripLayers(budget, io_in_arena, input_band).run(module)
            return
        least = min(least, program, key=ram_bytes)
        if not budget:
            break
        # The pass sees neither scratch nor gaps between buffers, so leave room for more of them each time.
        budget = max(budget - (max(excess, limit // 64) << attempt), 0) if attempt < _TRIES - 2 else 0
    raise _too_large(least, limit)


def check(module: ModuleOp, limit: int) -> None:
    if ram_bytes(program := max(_programs(module), key=ram_bytes)) > limit:
        raise _too_large(program, limit)


def _programs(module: ModuleOp) -> list[host.Program]:
    return [graph for graph in graphs(module) if isinstance(graph, host.Program)]


def _too_large(program: host.Program, limit: int) -> OptionError:
    needed, peak = ram_bytes(program), max(arena_use(program), key=lambda use: use.bytes).op
    tensors = sorted(touched(peak), key=lambda of: -of.max_bytes)
    parts = [f"{of} ({bytes_text(of.max_bytes)})" for of in tensors[:4]]
    if scratch := getattr(peak, "scratch", 0):
        parts.append(f"{bytes_text(scratch)} of scratch")
    name = shortened(peak.source, _NAME_LENGTH)
    where = f" Its peak is at '{name or peak.kind}', which works on {', '.join(parts)}." if parts else ""
    if apart := needed - (program.arena or 0):
        where += f" {bytes_text(apart)} of it are inputs, outputs, states or an NPU's, and lie outside the arena."
    return OptionError(
        f"The model cannot run in {bytes_text(limit)} of RAM. The least that it reaches is {needed} bytes "
        f"({bytes_text(needed)}).{where} Raise --max-ram, quantize the model, or give it smaller inputs."
        + " With --input-band, an image need not be in memory whole."
        * _could_take_bands(program)
    )


def _could_take_bands(program: host.Program) -> bool:
    return program.io_in_arena and INPUT_BAND.get(program) is None and has_rows(program)
