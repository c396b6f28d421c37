"""Finds where a compilation first changed the answer: in a pass, in partitioning, or in a backend."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

import intarsia
from intarsia.dialects import host, host_evaluator, nn, text
from intarsia.dialects.base import Op, Tag
from intarsia.passes.base import Pass
from intarsia.passes.fuse import ANCHORS
from intarsia.passes.outline import Inline, graphs
from intarsia.passes.pipeline import Pipeline
from intarsia.passes.placement import tags
from intarsia.passes.placement.admission import label
from intarsia.passes.placement.units import is_control
from intarsia.support.errors import Error, OptionError
from intarsia.support.files import atomic_write
from intarsia.tools.driver.configuration import Configuration
from intarsia.tools.driver.options import Options
from intarsia.tools.driver.pipelines import configured
from intarsia.tools.profiling.feeds import save_arrays
from intarsia.tools.verification.comparison import Arrays, Reference
from intarsia.tools.verification.reduction import Excerpt, reduced

_RAN_ON = Tag[str]("ran_on")
_OF_BACKENDS = ("system", "target", "cpu", "precision")


@dataclass(frozen=True)
class Culprit:
    description: str
    excerpt: Excerpt | None = None
    script: str = ""
    """The pipeline under which the excerpt shows the fault."""
    flags: tuple[str, ...] = ()

    def save(self, folder: Path) -> list[str]:
        """Writes the reproducer, and returns the command that runs it."""
        assert self.excerpt is not None
        try:
            folder.mkdir(exist_ok=True)
        except OSError as error:
            raise OptionError(f"Cannot make the folder {folder}: {error.strerror}. Name another.") from None
        model, inputs, script = (folder / name for name in ("model.mlir", "inputs.npz", "steps.pipeline"))
        text.save(self.excerpt.module, model)
        save_arrays(inputs, self.excerpt.reference.inputs)
        save_arrays(folder / "expected.npz", self.excerpt.reference.outputs)
        with atomic_write(script) as stream:
            stream.write(f"{self.script}\n".encode())
        return ["intarsia", "verify", str(model), "--input", str(inputs), "--pipeline", str(script), *self.flags]


@dataclass(frozen=True)
class Inquiry:
    """Compiles `module` again, step by step, with the `options` of `intarsia.compile`."""

    module: ModuleOp
    reference: Reference
    options: Mapping[str, Any]
    runtime_options: Mapping[str, Any]

    def culprit(self, is_optimized: bool) -> Culprit:
        if not is_optimized and (found := self._first_wrong_pass()):
            return found
        partitioned = intarsia.compile(self.module, **self.options, emit="partition").module
        if self._is_wrong(partitioned):
            return Culprit("the partition phase, in converting types or rewriting ops for a backend")
        return self._wrong_kernel(partitioned) or Culprit(
            "no pass and no op by itself: each is right when compiled apart from the rest. That leaves the memory "
            "plan, the runtime, or an artifact that was made from another model or with other options"
        )

    @property
    def _configuration(self) -> Configuration:
        return configured(Options.of(self.options).resumed(self.module))

    def _graph(self, module: ModuleOp) -> nn.Graph:
        return next(graph for graph in graphs(module) if graph.symbol == self.reference.graph.symbol)

    def _is_wrong(self, module: ModuleOp) -> bool:
        try:
            return bool(self.reference.differences(host_evaluator.evaluate(self._graph(module), self.reference.inputs)))
        except Error:
            return True

    def _first_wrong_pass(self) -> Culprit | None:
        module, before = self.module.clone(), self.module
        for number, step in enumerate(self._configuration.schedule.stepping(module), 1):
            if self._is_wrong(module):
                return self._blame_pass(step, number, self._graph(before))
            before = module.clone()
        return None

    def _blame_pass(self, step: Pass, number: int, graph: nn.Graph) -> Culprit:
        def shows_fault(excerpt: Excerpt) -> bool:
            step.run(module := excerpt.module.clone())
            reference = excerpt.reference
            return bool(reference.differences(host_evaluator.evaluate(graphs(module)[0], reference.inputs)))

        excerpt = reduced(dataclasses.replace(self.reference, graph=graph), shows_fault)
        where = f", at {_listed(excerpt.ops)}" if excerpt else ""
        return Culprit(f"the pass '{step.name}' (step {number} of the pipeline){where}", excerpt, _script(step))

    def _wrong_kernel(self, partitioned: ModuleOp) -> Culprit | None:
        for region in host.regions(partitioned).values():
            for op in region.block.ops:
                _RAN_ON.set(op, region.backend)
        Inline().run(partitioned)
        for op in partitioned.walk():
            for tag in tags.ON_OPS:
                op.attributes.pop(tag.key, None)
        whole = dataclasses.replace(self.reference, graph=self._graph(partitioned))
        if (excerpt := reduced(whole, lambda part: bool(part.reference.differences(self._run(part))))) is None:
            return None
        placed = _by_backend(excerpt.reference.graph)
        blamed = [f"{_listed(members)} on the backend '{backend}'" for backend, members in placed.items()]
        if len(placed) > 1:
            _name_by_backend(excerpt.reference.graph)
        script = "\n".join(["dce", *(_pins(placed) if len(placed) > 1 else ())])
        return Culprit(", with ".join(blamed), excerpt, script, self._flags(list(placed)))

    def _run(self, excerpt: Excerpt) -> Arrays:
        """Runs an excerpt, compiled without optimization and with each op on the backend that it had."""
        module, configuration = excerpt.module.clone(), self._configuration
        placed = _by_backend(graph := graphs(module)[0])
        _name_by_backend(graph)
        artifact = intarsia.compile(
            module,
            pipeline=Pipeline("dce", *_pins(placed)),
            backends=[configuration.placement.backend(name) for name in placed] or None,
            partitioner="priority",
            **{name: getattr(configuration.options, name) for name in _OF_BACKENDS},
        )
        with intarsia.load(bytes(artifact), fallback=False, **self.runtime_options) as session:
            return session.run(excerpt.reference.inputs)

    def _flags(self, backends: list[str]) -> tuple[str, ...]:
        options = self._configuration.options
        flags = [f"--backends={','.join(backends)}", "--partitioner=priority"]
        given = ((name, getattr(options, name)) for name in _OF_BACKENDS)
        flags += [f"--{name}={value}" for name, value in given if isinstance(value, str) and value != "float32"]
        settings = (options.backend_options or {}).items()
        return (*flags, *(f"--backend-option={k}={v}" for k, v in settings if k.partition(".")[0] in backends))


def _by_backend(graph: nn.Graph) -> dict[str, list[Op]]:
    placed: dict[str, list[Op]] = {}
    for op in graph.walk():
        is_placed = isinstance(op, nn.NnOp) and not isinstance(op, nn.Constant | nn.Yield) and not is_control(op)
        if is_placed and isinstance(op, Op) and (backend := _RAN_ON.get(op)):
            placed.setdefault(backend, []).append(op)
    return placed


def _name_by_backend(graph: nn.Graph) -> None:
    for backend, members in _by_backend(graph).items():
        for op in members:
            op.source = f"{backend}:{op.source}"


def _pins(placed: Mapping[str, object]) -> list[str]:
    return [f'pin "{backend}:*" to {backend}' for backend in placed]


def _listed(members: list[Op]) -> str:
    """Names the op that does most of the work, and the kinds of the others."""
    main = next((op for op in reversed(members) if isinstance(op, ANCHORS)), members[-1])
    others = list(dict.fromkeys(op.kind for op in members if op is not main))
    return label(main) + (f" (with {', '.join(others)})" if others else "")


def _script(step: Pass) -> str:
    def written(value: object) -> str:
        return ",".join(map(written, value)) if isinstance(value, tuple) else json.dumps(value, ensure_ascii=False)

    changed = [each.name for each in dataclasses.fields(step) if getattr(step, each.name) != each.default]
    options = " ".join(f"{name}={written(getattr(step, name))}" for name in changed)
    return f"{step.name}{{{options}}}" if options else step.name
