"""The loop nests of reductions, scans and normalizations."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from intarsia.codegen.indexing import moved
from intarsia.codegen.literals import c_literal
from intarsia.codegen.loops.nest import Nest, Produced, Producer
from intarsia.codegen.loops.row import FUNCTIONS, Row, identity
from intarsia.codegen.loops.scalars import call, computed, convert, held
from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import I64, DType


def _total_type(nest: Nest, combine: str, dtype: DType, terms: Dim) -> DType:
    if combine in ("max", "min"):
        return computed(dtype)
    return nest.wide(dtype) if combine == "prod" else nest.sum_type(dtype, terms)


def _reduce(op: nn.Reduce, nest: Nest) -> Produced:
    source, x = nest.source, tensor(op.x)
    terms = dims.product(x.shape[axis] for axis in op.axes)
    dtype = _total_type(nest, op.combine, x.dtype, terms)
    innermost = max((axis for axis, size in enumerate(x.shape) if size != 1), default=None)

    def result(total: str) -> str:
        mean = call("div", dtype, total, f"({held(dtype)})({source.index(terms)})")
        return convert(mean if op.combine == "mean" else total, dtype, x.dtype)

    if innermost in op.axes or nest.max_strip == 1:
        with nest.rows(op.x, op.axes, 1) as row:
            total = row.fold(op.combine, dtype)
            with row.once():
                yield row.first, result(total)
        return
    with nest.strips(op.tensor.shape, innermost, terms) as strip:
        totals = strip.accumulators(dtype, identity(op.combine, dtype))
        with Row(nest.elements, op.x, op.axes, strip.first).offsets() as along, strip.lanes(totals) as (index, total):
            term = convert(nest.elements.at(op.x, moved(index, along)), computed(x.dtype), dtype)
            source.line(f"{total} = {call(FUNCTIONS[op.combine], dtype, total, term)};")
        with strip.lanes(totals) as (index, total):
            yield index, result(total)


def _arg_reduce(op: nn.ArgReduce, nest: Nest) -> Produced:
    source, dtype = nest.source, computed(tensor(op.x).dtype)
    with nest.rows(op.x, (op.axis,), 1) as row:
        best, place = source.variable(held(dtype), identity(op.combine, dtype)), source.variable("inta_index", "0")
        with row.each(dtype) as (index, x):
            # NaN sorts last, and must win for both max and min.
            pair = (best, x) if op.combine == "max" else (f"-{best}", f"-{x}") if dtype.kind == "f" else (x, best)
            with source.block(f"if ({call('sorts_before', dtype, *pair)})"):
                source.line(f"{best} = {x}, {place} = {source.index(index[op.axis])};")
        yield row.first, f"({held(I64)}){place}"


def _accumulate(op: nn.Accumulate, nest: Nest) -> Produced:
    dtype = _total_type(nest, op.combine, op.tensor.dtype, op.tensor.shape[op.axis])
    with nest.rows(op.x, (op.axis,), 1) as row:
        total = nest.source.variable(held(dtype), identity(op.combine, dtype))
        with row.each(dtype) as (index, x):
            nest.source.line(f"{total} = {call(FUNCTIONS[op.combine], dtype, total, x)};")
            yield index, convert(total, dtype, op.tensor.dtype)


def _softmax(op: nn.Softmax, nest: Nest) -> Produced:
    dtype = computed(op.tensor.dtype)
    nest.source.include("loops/elementary.h")
    with nest.rows(op.x, (op.axis,), 16) as row:
        largest = row.fold("max", dtype)

        def power(x: str) -> str:
            return call("exp", dtype, f"{x} - {largest}")

        total = row.fold("sum", nest.sum_type(dtype, row.length), power, dtype)
        with row.each(dtype) as (index, x):
            yield index, convert(call("div", dtype, power(x), f"({held(dtype)}){total}"), dtype, op.tensor.dtype)


def _fixed_softmax(op: nn.FixedSoftmax, nest: Nest) -> Produced:
    source, dtype, limits = nest.source, tensor(op.x).dtype, np.iinfo(op.tensor.dtype)
    with nest.rows(op.x, (op.tensor.rank - 1,), 8) as row:
        largest = row.fold("max", dtype)

        def power(x: str) -> str:
            return nest.elements.lookup(op.powers.array, (source.let(f"{largest} - {x}", 0, 255),))

        total = row.fold("sum", I64, lambda x: f"((int64_t){power(x)} + 2048) >> 12", dtype)
        width = source.define("int32_t", f"inta_bit_length({total})")
        reciprocal = source.define("int32_t", f"inta_reciprocal({total}, {width})")
        with row.each(dtype) as (index, x):
            share = f"inta_rescale_single({power(x)}, {reciprocal}, 31)"
            steps = f"inta_rescale_single({share}, 1, {width} + ({11 - limits.bits}))"
            yield index, f"({held(op.tensor.dtype)})inta_min_i64({steps} + ({limits.min}), {limits.max})"


def _layer_norm(op: nn.LayerNorm, nest: Nest) -> Produced:
    source, dtype = nest.source, nest.wide(op.tensor.dtype)
    with nest.rows(op.x, (op.tensor.rank - 1,), 4) as row:
        count = f"({held(dtype)})({source.index(row.length)})"
        mean = source.define(held(dtype), f"{row.fold('sum', dtype)} / {count}") if op.centred else "0"
        squares = row.fold("sum", dtype, lambda x: f"({x} - {mean}) * ({x} - {mean})")
        deviation = call("sqrt", dtype, f"{squares} / {count} + {c_literal(op.epsilon, dtype)}")
        gain = source.define(held(dtype), f"1 / {deviation}")
        with row.each(dtype) as (index, x):
            yield index, convert(f"(({x} - {mean}) * {gain})", dtype, op.tensor.dtype)


PRODUCERS: Mapping[type[Op], Producer] = {
    nn.Reduce: _reduce,
    nn.ArgReduce: _arg_reduce,
    nn.Accumulate: _accumulate,
    nn.Softmax: _softmax,
    nn.FixedSoftmax: _fixed_softmax,
    nn.LayerNorm: _layer_norm,
}
