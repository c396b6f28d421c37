"""Takes a model through the phases that it has not yet been through."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast, overload

from xdsl.dialects.builtin import ModuleOp

from intarsia.codegen.artifact import ArtifactContents
from intarsia.dialects import host, npu
from intarsia.dialects.base import Op, Tag
from intarsia.dialects.evaluator import Evaluator
from intarsia.importers import metadata
from intarsia.importers.custom import defining
from intarsia.importers.entries import join_entries
from intarsia.lowering.cpu.concatenate_in_place import ConcatenateInPlace
from intarsia.lowering.npu.link_npu import LinkNpu
from intarsia.passes.contract import conform
from intarsia.passes.outline import Inline, Outline, graphs
from intarsia.passes.partition import partition
from intarsia.passes.placement.custom import kept_whole
from intarsia.passes.plan import plan_passes
from intarsia.passes.strips.band_input import BandInput
from intarsia.support import npu_blob
from intarsia.support.errors import ModelError, OptionError
from intarsia.support.units import parse_bytes
from intarsia.tools.driver import operators, quantization, ram, repricing, user_kernels, weights
from intarsia.tools.driver.assembly import assemble, assemble_firmware
from intarsia.tools.driver.configuration import Configuration
from intarsia.tools.driver.lowering import lower
from intarsia.tools.driver.options import PHASE, PHASES, Options, Phase, phases_done
from intarsia.tools.driver.pipelines import check_assertions, configured
from intarsia.tools.driver.progress import Progress
from intarsia.tools.driver.results import Artifact, CSources, Ir
from intarsia.tools.driver.split import server_halves, server_repository
from intarsia.tools.reports.report_format import Report

LOWERED_FOR = Tag[tuple[str, ...]]("lowered_for")
"""The triple and the features that a module's schedules were chosen for."""
_OBJECTS_BETWEEN_COLLECTIONS = 50_021

Evaluator.run_kernel = user_kernels.run_kernel


@overload
def compile(model: Any, *, emit: None = None, **options: Any) -> Artifact: ...
@overload
def compile(model: Any, *, emit: Phase, **options: Any) -> Ir: ...
@overload
def compile(model: Any, *, emit: Literal["c"], **options: Any) -> CSources: ...
def compile(model: Any, **options: Any) -> Artifact | Ir | CSources:
    """Compiles a model file, an `onnx.ModelProto`, a `torch.export.ExportedProgram` or IR.

    A mapping from names to such models gives one artifact with an entry point for each.

    Each flag of `intarsia compile` is a keyword, as docs/python.md lists them. With none, the model is compiled
    for this machine's CPU.
    """
    settings = Options.of(options)
    with Progress(len(PHASES) + 1, settings.progress) as progress, _seldom_collecting():
        progress.begin("import")
        module = _imported(model, settings)
        scaling = {"image_scaling": settings.image_scaling} if settings.image_scaling else {}
        metadata.gather(module, {**scaling, **(settings.metadata or {})})
        carried = metadata.of(module)
        configuration = configured(settings.resumed(module))
        configuration.placement.check()
        ram.check_input_band(configuration.options, module)
        quantization.check(settings, module)
        repricing.refresh_if_edited(module, configuration)
        (module, configuration), *variants = _advance_each(module, configuration, progress)
        if settings.emit == "c":
            progress.begin("generate code")
            firmware, report = assemble_firmware(module, configuration)
            check_assertions(configuration.schedule, report)
            return CSources(firmware, report, Path(model).stem if isinstance(model, str | Path) else "model")
        if settings.emit:
            repricing.seal(module)
            configuration.options.remember(module)
            return Ir(module)
        progress.begin("generate code")
        artifact = replace(assemble(module, configuration, variants), metadata=carried)
        check_assertions(configuration.schedule, cast(Report, artifact.report))
        return Artifact(artifact, server_halves(module, configuration, _server_half), server_repository(module))


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Slows Python's garbage collector, which would otherwise keep walking the IR's many long-lived objects."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and _OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        if usual[0] != _OBJECTS_BETWEEN_COLLECTIONS:  # Otherwise it was set by another compile, which will restore it.
            gc.set_threshold(*usual)


def _server_half(module: ModuleOp, options: Mapping[str, Any]) -> ArtifactContents:
    """Compiles a server's half. It is not optimized again, so that its ops match those of the device's fallback."""
    PHASE.set(module, "optimize")
    configuration = Configuration(Options.of(options))
    configuration.placement.check()
    with Progress(len(PHASES), False) as progress:
        return assemble(_advance(module, configuration, progress), configuration)


def _imported(model: Any, options: Options) -> ModuleOp:
    if isinstance(model, Mapping):
        model = {name: each.module if isinstance(each, Ir) else each for name, each in model.items()}
    if not isinstance(model, Ir | ModuleOp):
        with defining(operators.gathered(options.operators), kept_whole(options.partitioner)):
            module = weights.imported(model, options)
    elif options.shapes or options.dims:
        raise OptionError("IR has its shapes in its types. Leave out `shapes` and `dims`.")
    else:
        module = (model.module if isinstance(model, Ir) else model).clone()
    if not graphs(module):
        raise ModelError("The IR holds no nn.graph, so there is nothing to compile.")
    join_entries(module)
    return module


def _advance_each(
    module: ModuleOp, configuration: Configuration, progress: Progress
) -> list[tuple[ModuleOp, Configuration]]:
    """Returns a module for each instruction-set variant. The variants share all phases up to `partition`."""
    emit, variants = configuration.options.emit, configuration.variants()
    devices = [each.name for each in configuration.placement.offered if each.is_device and each.name != "npu"]
    if configuration.options.is_for_firmware and devices:
        raise OptionError(f"C sources run on the CPU and an NPU alone. Leave {devices[0]} out, or compile an artifact.")
    if len(variants) == 1 or emit in PHASES[: PHASES.index("lower")]:
        return [(_advance(module, configuration, progress, None if emit == "c" else emit), configuration)]
    if emit:
        raise OptionError(f"--emit {emit} is for one processor. Give --cpu one name.")
    module = _advance(module, configuration, progress, "partition")
    return [(_advance(module.clone(), variant, progress), variant) for variant in variants]


def _advance(module: ModuleOp, configuration: Configuration, progress: Progress, last: Phase | None = None) -> ModuleOp:
    done, last = phases_done(module), last or PHASES[-1]
    if last in done[:-1]:
        raise OptionError(f"This IR is already past `{last}`. Emit `{done[-1]}` or a later phase.")
    if LOWERED_FOR.get(module) not in (None, _target_of(configuration)):
        raise OptionError("This IR was lowered for another processor. Resume from `partition`, or on such a machine.")
    for phase in PHASES[len(done) : PHASES.index(last) + 1]:
        progress.begin(phase)
        module = _STEPS[phase](module, configuration) or module
        PHASE.set(module, phase)
        if configuration.options.verify_each:
            module.verify()
    return module


def _optimize(module: ModuleOp, configuration: Configuration) -> None:
    if any(isinstance(graph, host.Program) for graph in graphs(module)):
        raise ModelError("This IR is lowered, and does not say so. Give its module back its `phase` attribute.")
    Inline().run(module)
    operators.open_unclaimed(module, configuration.placement.offered)
    weights.pack(module, configuration)  # The pipeline would copy weights that are still floats.
    _run_pipeline(module, configuration)
    if weights.pack(module, configuration):
        _run_pipeline(module, configuration)
    if configuration.options.quantize:
        quantization.quantize(module, configuration.options, partial(compile, progress=False))
        _run_pipeline(module, configuration)


def _run_pipeline(module: ModuleOp, configuration: Configuration) -> None:
    for _ in configuration.schedule.stepping(module):
        if configuration.options.verify_each:
            module.verify()


def _partition(module: ModuleOp, configuration: Configuration) -> None:
    configuration.note_another_board()
    configuration.note_unused_precision()
    configuration.placement.note_assumptions()
    for denial in configuration.placement.denials:
        denial.warn_if_misspelt([op for op in module.walk() if isinstance(op, Op)])
    conform(module, [backend.contract for backend in configuration.placement.offered])
    options = configuration.options
    if options.max_ram is not None:
        planned = partial(_planned, configuration)
        ram.fit(module, parse_bytes(options.max_ram), options.is_for_firmware, planned, options.input_band or 0)
    _place(module, configuration)


def _place(module: ModuleOp, configuration: Configuration) -> None:
    if (rows := configuration.options.input_band) is not None:
        BandInput(rows).run(module)
    partition(module, configuration.placement)
    Outline().run(module)


def _planned(configuration: Configuration, trial: ModuleOp) -> list[ModuleOp]:
    """Runs the remaining phases on a trial module, and returns the planned module of each variant."""
    _place(trial, configuration)
    return [_plan_memory(lower(trial.clone(), variant), variant) for variant in configuration.variants()]


def _lower(module: ModuleOp, configuration: Configuration) -> ModuleOp:
    LOWERED_FOR.set(module, _target_of(configuration))
    module = lower(module, configuration)
    if (path := configuration.options.tune) is not None:
        from intarsia.tools.driver.tuning import tune  # It needs the runtime, which compiling does not.

        def finish(trial: ModuleOp) -> Artifact:
            return Artifact(assemble(_plan_memory(trial, configuration), configuration))

        tune(module, Path(path), configuration, finish)
    return module


def _plan(module: ModuleOp, configuration: Configuration) -> None:
    _plan_memory(module, configuration)
    if (limit := configuration.options.max_ram) is not None:
        ram.check(module, parse_bytes(limit))


def _plan_memory(module: ModuleOp, configuration: Configuration) -> ModuleOp:
    alignment, is_for_firmware = configuration.target.alignment, configuration.options.is_for_firmware
    if is_for_firmware and npu.networks(module):
        LinkNpu().run(module)
        alignment = max(alignment, npu_blob.ALIGNMENT)
    ConcatenateInPlace().run(module)  # It comes after tuning, which sees only a region's own kernels.
    for step in plan_passes(alignment, io_in_arena=is_for_firmware):
        step.run(module)
    return module


def _target_of(configuration: Configuration) -> tuple[str, ...]:
    return (configuration.target.triple, *configuration.target.features)


_STEPS: Mapping[Phase, Callable[[ModuleOp, Configuration], ModuleOp | None]] = {
    "optimize": _optimize,
    "partition": _partition,
    "lower": _lower,
    "plan": _plan,
}
