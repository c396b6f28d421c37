"""Implements `intarsia verify`, which checks a compiled model's answer and finds what changed it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import intarsia
from intarsia import importers
from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.target import PRECISIONS
from intarsia.passes.outline import Inline, graphs
from intarsia.runtime.tensors import EntryInfo, TensorInfo, dense_inputs
from intarsia.support.errors import ModelError, OptionError, RunError
from intarsia.tools.driver.options import phases_done
from intarsia.tools.driver.quantization import COMPANIONS
from intarsia.tools.profiling.feeds import made_up, read_inputs
from intarsia.tools.verification.comparison import TOLERANCE, Arrays, Reference
from intarsia.tools.verification.culprits import Culprit, Inquiry
from intarsia.tools.verification.oracles import oracle_for
from intarsia.tools.verification.precision import cost_of, loosened
from intarsia.tools.verification.sequences import sequence


@dataclass(frozen=True)
class Verdict:
    findings: tuple[str, ...]
    """A sentence for each comparison."""
    culprit: Culprit | None = None

    def __bool__(self) -> bool:
        return self.culprit is None

    def __str__(self) -> str:
        blame = [f"The answer first changes in {self.culprit.description}."] if self.culprit else []
        return "\n".join([*self.findings, *blame])


def verify(
    model: Any,
    inputs: Mapping[str, object] | Sequence[str] = (),
    *,
    artifact: str | os.PathLike[str] | None = None,
    runs: int = 2,
    tolerance: float | None = None,
    threads: int = 1,
    drivers: Sequence[Any] = (),
    driver_options: Mapping[str, str] | None = None,
    **options: Any,
) -> Verdict:
    """Compiles a model with the `options` of `intarsia.compile`, and compares it with the model as it was imported.

    Inputs that are not given are made up. The verdict is true if all answers agree. With a `precision`, it
    also says how far that moves each output.
    """
    if runs < 1 or not 0 <= (tolerance or 0) < 1 or options.get("emit"):
        raise OptionError("To verify takes at least one run, a tolerance from 0 to below 1, and no `emit`.")
    is_quantized = bool(options.get("quantize") or options.get("weights"))  # These change the answer on purpose.
    module = intarsia.compile(model, **{**options, "emit": "optimize" if is_quantized else _phase_of(model)}).module
    options = {name: value for name, value in options.items() if name not in _SPENT}
    Inline().run(module)
    runtime: Mapping[str, Any] = {"threads": threads, "drivers": drivers, "driver_options": driver_options}
    compiled = artifact or bytes(intarsia.compile(module, **options))
    precision = next((each for each in PRECISIONS if each == options.get("precision")), None)
    answers: list[tuple[Reference, Arrays]] = []
    baseline = "the quantized model" if is_quantized else "the unoptimized model"
    with intarsia.load(compiled, fallback=False, **runtime) as session:
        given = inputs if isinstance(inputs, Mapping) else read_inputs(session.inputs, inputs)
        by_entry = _references_by_entry(
            graphs(module), session.entries, given, runs, TOLERANCE if tolerance is None else tolerance
        )
        if precision:
            by_entry = {
                entry: [loosened(one, precision, tolerance) for one in each] for entry, each in by_entry.items()
            }
        later = sequence(by_entry) if graphs(module)[0].states else []
        # An entry such as a decoder may work only after another has run.
        by_entry = {
            entry: each
            for entry, each in by_entry.items()
            if any(one.is_valid for one in each) or entry not in dict(later)
        }
        references = [(entry, reference) for entry, each in by_entry.items() for reference in each]
        for entry, reference in references:
            _check_inputs_are_valid(reference, given)
            session.reset()
            answers.append((reference, session.run(reference.inputs, entry=entry)))
            if differences := reference.differences(answers[-1][1]):
                culprit = Inquiry(module, reference, options, runtime).culprit("optimize" in phases_done(module))
                return Verdict((f"The artifact differs from {baseline}: {differences[0]}.",), culprit)
        session.reset()
        for number, (entry, reference) in enumerate(later, 1):
            if differences := reference.differences(session.run(reference.inputs, entry=entry)):
                finding = f"In run {number} of a sequence, the artifact differs from {baseline}: {differences[0]}."
                return Verdict((finding,), Culprit("the state that the earlier runs left, or how this run reads it"))
    count = f"{len(references)} input{'s' * (len(references) > 1)}"
    count += f", and over a sequence of {len(later)} runs" * (len(later) > 1)
    agreement = f"The artifact agrees with {baseline} on {count}."
    # An oracle runs only the first entry of a file.
    sources = model if isinstance(model, Mapping) else {next(iter(session.entries)): model}
    second = Verdict(())
    for entry in () if is_quantized else (entry for entry in by_entry if entry in sources):
        if not (second := _ask_oracle(sources[entry], by_entry[entry])):
            break
    costs = [cost_of(precision, answers, options)] if precision else []
    return replace(second, findings=(agreement, *costs, *second.findings))


_SPENT = ("shapes", "dims", "emit", "context", "weights", "quantize", *COMPANIONS)


def _phase_of(model: Any) -> str:
    """Returns the phase whose IR is the reference. IR that the user gives is used as it is, if it is still in `nn`."""
    if not str(model if isinstance(model, str | os.PathLike) else "").lower().endswith(".mlir"):
        return "import"
    if (phase := phases_done(importers.load(model))[-1]) not in ("import", "optimize"):
        raise ModelError(f"This IR is past `{phase}`. Verify the model, or its IR after `import` or `optimize`.")
    return phase


def _references_by_entry(
    models: Sequence[nn.Graph],
    entries: Mapping[str, EntryInfo],
    given: Mapping[str, object],
    runs: int,
    tolerance: float,
) -> dict[str, list[Reference]]:
    """Builds each entry's references. A given input goes to every entry that has an input of its name.

    An older artifact may lack the later entries.
    """
    names = list(dict.fromkeys(graph.entry for graph in models))
    if len(entries) > 1 and list(entries) != names:
        raise OptionError("The artifact has other entries than the model. Give the one that was compiled from it.")
    found, known = {}, {each.name for info in entries.values() for each in info.inputs}
    for own, (entry, info) in zip(names, entries.items()):
        others = known - {each.name for each in info.inputs}
        taken = {name: array for name, array in given.items() if name not in others}
        found[entry] = _references(
            [graph for graph in models if graph.entry == own], info.inputs, taken, runs, tolerance
        )
        if [each.name for each in info.outputs] != list(dict.fromkeys(found[entry][0].graph.outputs)):
            raise OptionError("The artifact has other outputs than the model. Give the one that was compiled from it.")
    return found


def _references(
    models: Sequence[nn.Graph], expected: Sequence[TensorInfo], given: Mapping[str, object], runs: int, tolerance: float
) -> list[Reference]:
    """Builds references for each graph that the given inputs fit: at its largest shapes, its least, then random
    ones."""
    rng, found = np.random.default_rng(0), []
    shapes = {name: np.shape(array) for name, array in given.items()}  # type: ignore[call-overload]
    for graph in models:
        declared = {name: tensor(value).shape for name, value in zip(graph.inputs, graph.block.args)}
        if declared.keys() != {each.name for each in expected}:
            raise OptionError("The artifact has other inputs than the model. Give the one that was compiled from it.")
        pairs = [pair for name in declared.keys() & given for pair in zip(declared[name], shapes[name])]
        if len(models) > 1 and not all(dims.lower(dim) <= size <= dims.upper(dim) for dim, size in pairs):
            continue
        symbols = sorted({s for shape in declared.values() for dim in shape for s in dims.symbols(dim)}, key=repr)
        for run in range(1 if declared.keys() <= given.keys() else runs):
            sizes = {s: (s.high, s.low, int(rng.integers(s.low, s.high + 1)))[min(run, 2)] for s in symbols}
            sizes |= {s: size for dim, size in pairs for s in dims.symbols(dim) if dim == dims.of(s)}
            sized = (replace(each, shape=_at(declared[each.name], sizes)) for each in expected)
            inputs = dense_inputs(expected, {each.name: made_up(each, rng) for each in sized} | dict(given))
            found.append(Reference(graph, inputs, tolerance))
    if not found:
        raise RunError("The inputs fit none of the listed shapes. Add their size to --dim.")
    return found


def _check_inputs_are_valid(reference: Reference, given: Mapping[str, object]) -> None:
    try:
        _ = reference.outputs
    except RunError as error:
        if invented := [name for name in reference.inputs if name not in given]:
            names = ", ".join(map(repr, invented))
            raise RunError(
                f"The model fails on made-up values of {names}. Give real ones with --input. {error}"
            ) from None
        raise


def _at(shape: dims.Shape, sizes: Mapping[dims.Symbol, int]) -> tuple[int, ...]:
    return tuple(dims.upper(dims.substitute(dim, sizes)) for dim in shape)


def _ask_oracle(model: Any, references: Sequence[Reference]) -> Verdict:
    if (oracle := oracle_for(model)) is None:
        return Verdict(())
    if not oracle.is_installed:
        return Verdict((f"{oracle.name} was not asked. To compare with it too: pip install {oracle.package}",))
    for reference in references:
        names = reference.graph.outputs
        try:
            answer: Arrays = dict(zip(names, oracle.run(model, reference.inputs, names), strict=True))
        except Exception as error:  # Each framework has exceptions of its own.
            return Verdict((f"{oracle.name} was not compared, as it cannot run the model: {str(error).strip()[:300]}",))
        if differences := reference.differences(answer):
            culprit = Culprit(f"the import of the model, unless the fault is {oracle.name}'s")
            return Verdict((f"{oracle.name} differs from the imported model: {differences[0]}.",), culprit)
    return Verdict((f"{oracle.name} agrees too.",))
