"""Quantizes after training: calibrates, puts quantize and dequantize around each layer, and runs `integer-ops`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value, ops, tensor
from intarsia.dialects.syntax import TensorType
from intarsia.dialects.types import F32, U8, Quant, Tensor
from intarsia.passes.placement.rules import matches
from intarsia.passes.quantize import measure
from intarsia.passes.quantize.biases import correct_bias
from intarsia.passes.quantize.integer_ops import IntegerOps
from intarsia.passes.quantize.plan import QuantizationPlan, boundary, is_layer, make_plan
from intarsia.passes.quantize.ranges import Histogram
from intarsia.passes.quantize.report import LayerReport, QuantizationReport
from intarsia.passes.quantize.runs import Compiled, Runner
from intarsia.passes.quantize.samples import Calibration, Sample
from intarsia.passes.quantize.settings import Settings
from intarsia.passes.quantize.stored import quantized
from intarsia.passes.rewriting import erase_dead
from intarsia.support.errors import OptionError
from intarsia.support.suggest import suggestion

LARGE_ERROR = 0.25
_NO_LAYER = "The model has no float32 convolution or matrix product to quantize. Leave out --quantize."

Compiler: TypeAlias = Callable[[nn.Graph], Compiled]


def quantize(
    module: ModuleOp,
    calibration: Calibration,
    settings: Settings,
    validation: Calibration | None = None,
    compiled: Compiler | None = None,
) -> list[QuantizationReport]:
    """Quantizes each optimized float graph in place, on those samples that fit it.

    `compiled` is a faster way to run an integer graph, for a validation set of any size.
    """
    graphs = [op for op in module.ops if isinstance(op, nn.Graph)]
    if len(graphs) > 1:
        calibration, validation = calibration.repeatable(), validation and validation.repeatable()
    has_entries = len({graph.entry for graph in graphs}) > 1
    reports, refusals = [], dict[str, OptionError]()
    for graph in graphs:
        try:
            if not any(isinstance(op, Op) and is_layer(op) for op in graph.walk()):
                raise OptionError(_NO_LAYER)
            fitting = _inputs(graph), len(graphs) > 1, has_entries
            held_out = _not_empty(validation.samples(*fitting), "validation", graph) if validation else None
            samples = _not_empty(calibration.samples(*fitting), "calibration", graph)
            reports.append(_quantize(graph, samples, settings, held_out, compiled))
        except OptionError as error:
            if not has_entries:
                raise
            refusals[graph.symbol] = error
    if not reports:
        raise next(iter(refusals.values()))
    for symbol, refusal in refusals.items():
        logging.getLogger("intarsia").warning("'%s' stays in float. %s", symbol, refusal)
    return reports


def _inputs(graph: nn.Graph) -> dict[str, Tensor]:
    return dict(zip(graph.inputs, map(tensor, graph.block.args)))


def _not_empty(samples: Iterator[Sample], role: str, graph: nn.Graph) -> Iterator[Sample]:
    """Reads the first sample now, so that a wrong path or shape is found before any work is done."""
    if (first := next(samples, None)) is None:
        inputs = ", ".join(f"{name} {of}" for name, of in _inputs(graph).items())
        raise OptionError(f"The {role} data holds no sample for {inputs}. Give some of the model's real inputs.")
    return chain([{name: array.copy() for name, array in first.items()}], samples)


def _quantize(
    graph: nn.Graph,
    samples: Iterable[Sample],
    settings: Settings,
    held_out: Iterable[Sample] | None,
    compiled: Compiler | None,
) -> QuantizationReport:
    original = graph.clone()
    kept = _kept_by_name(graph, settings.keep_float)
    seen = measure.observe(graph, samples)
    if settings.io != "float":
        _check_boundary(graph, seen.histograms)

    plan = make_plan(graph, seen.histograms, settings, kept)
    errors = measure.layer_errors(graph, plan, seen)
    if worst := sorted(errors, key=errors.__getitem__, reverse=True)[: settings.keep_worst]:
        plan = make_plan(graph, seen.histograms, settings, kept | dict.fromkeys(worst, "it is among the worst"))
    if not any(map(is_layer, plan.ops)):
        op, why = next((op, why) for op, why in plan.obstacles.items() if is_layer(op))
        raise OptionError(f"No layer can be quantized. For '{_name(op)}', {why}. Check the options and the data.")

    listed = [op for op in graph.walk() if isinstance(op, Op) and (op in errors or op in plan.obstacles)]
    for op in plan.ops:
        _quantize_constants(op, plan, seen)
    _quantize_activations(graph, plan, settings)
    IntegerOps().run(graph)
    layers = [
        LayerReport(name=_name(op), op=op.kind, error=errors.get(op), float_because=_float_because(op, plan))
        for op in listed
    ]
    rough = Runner(graph, compiled(graph) if compiled and held_out else None)
    count, outputs = measure.compare(graph, held_out or measure.few_enough(graph, seen), Runner(original), rough)
    for output in (output for output in outputs if output["error"] > LARGE_ERROR):
        logging.getLogger("intarsia").warning(
            f"In int8, '{output['name']}' is {output['error']:.0%} from the float model's. "
            "Check the calibration data, or try --keep-worst."
        )
    return QuantizationReport(
        samples=seen.count, measured_samples=count, validated=held_out is not None, layers=layers, outputs=outputs
    )


def _name(op: Op) -> str:
    return op.source or op.kind


def _float_because(op: Op, plan: QuantizationPlan) -> str | None:
    """Returns why an op stayed in float, or None if `integer-ops` replaced it, and so erased it."""
    if op.parent is None:
        return None
    return plan.obstacles.get(op, "it has no integer form" if op in plan.ops else "it lies beside a layer in float")


def _kept_by_name(graph: nn.Graph, patterns: Iterable[str]) -> dict[Op, str]:
    every = [op for op in graph.walk() if isinstance(op, nn.NnOp) and not isinstance(op, nn.Constant | nn.Yield)]
    kept: dict[Op, str] = {}
    for pattern in patterns:
        if not (found := [op for op in every if matches(pattern, op)]):
            raise OptionError(f"--keep-float {pattern} matches no op. {suggestion(pattern, [*map(_name, every)])}")
        kept |= dict.fromkeys(found, "--keep-float names it")
    return kept


def _check_boundary(graph: nn.Graph, seen: Mapping[Value, Histogram]) -> None:
    named = [*zip(graph.inputs, graph.block.args), *zip(graph.outputs, nn.yielded(graph.block))]
    for name, value in named:
        if tensor(value).dtype == F32 and (why := seen[value].obstacle):
            raise OptionError(f"'{name}' cannot be an integer: {why}. Check the data, or leave out --quantize-io.")


def _quantize_constants(op: Op, plan: QuantizationPlan, seen: measure.Observations) -> None:
    before = [value.owner for value in op.operands if isinstance(value.owner, nn.Constant)]
    types = [plan.operand_type(op, value) for value in op.operands]
    if isinstance(op, nn.Conv | nn.MatMul) and types[1]:
        correct_bias(op, seen.means[op], types[1])
    b = nn.Builder.before(op)
    for index, (value, to) in enumerate(zip(op.operands, types)):
        if to and (array := nn.constant_of(value)) is not None:
            op.operands[index] = b.emit(nn.Dequantize(b.constant(quantized(array, to), quant=to.quant), tensor(value)))
    erase_dead(before)


def _quantize_activations(graph: nn.Graph, plan: QuantizationPlan, settings: Settings) -> None:
    inputs, outputs = boundary(graph) if settings.io != "float" else ([], [])
    members, end = set(plan.ops), ops(graph.block)[-1]
    for index, value in enumerate(end.operands[: len(graph.outputs)]):
        if value in outputs:
            end.operands[index] = nn.Builder.before(end).insert(nn.Quantize(value, _outside(plan, value, settings)))[0]
    for value, to in plan.types.items():
        # Where a float op made the value, the other float ops go on reading it unrounded.
        uses = [use for use in value.uses if value.owner in members or use.operation in members]
        b = _builder_after(value)
        rounded = b.insert(nn.Dequantize(b.insert(nn.Quantize(value, to))[0], tensor(value)))[0]
        for use in uses:
            use.operation.operands[use.index] = rounded
        erase_dead([rounded.owner] if isinstance(rounded.owner, Operation) else [])
    for value in inputs:
        integer = graph.block.insert_arg(TensorType(_outside(plan, value, settings)), graph.block.args.index(value))
        value.replace_all_uses_with(_builder_after(value).emit(nn.Dequantize(integer, tensor(value))))
        graph.block.erase_arg(graph.block.args[integer.index + 1])


def _outside(plan: QuantizationPlan, value: Value, settings: Settings) -> Tensor:
    of = plan.types[value]
    return of if settings.io == "int8" else of.with_dtype(U8, Quant.of(of.scales, of.zero + 128))


def _builder_after(value: Value) -> nn.Builder:
    if isinstance(owner := value.owner, Block):
        return nn.Builder(owner, owner.first_op)
    assert isinstance(owner, Op) and owner.parent is not None
    return nn.Builder(owner.parent, owner.next_op, owner.source)
