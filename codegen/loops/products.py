"""The nests of the ops that sum products, and of pooling, which slides the same window as a convolution."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import numpy as np

from intarsia.codegen.literals import c_literal
from intarsia.codegen.loops.arithmetic import centred
from intarsia.codegen.loops.elements import Elements
from intarsia.codegen.loops.nest import Nest, Produced, Producer
from intarsia.codegen.loops.scalars import call, computed, convert, held
from intarsia.codegen.source import Source
from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import I32, I64, DType

_SHORT_PRODUCT = 8192
"""Up to this many terms, a float product is summed in its own type, as the tuned kernels do."""


def _factor(nest: Nest, value: Value, index: Shape, total: DType, stored: str | None = None) -> str:
    if tensor(value).dtype.itemsize == 1:
        return centred(value, nest.elements, index, stored)
    return convert(stored or nest.elements.at(value, index), computed(tensor(value).dtype), total)


def _add_product(source: Source, total: str, dtype: DType, x: str, y: str) -> None:
    source.line(f"{total} = {call('add', dtype, total, call('mul', dtype, x, y))};")


def biased(op: nn.MatMul | nn.Conv, elements: Elements, total: str, dtype: DType, channel: Dim) -> str:
    if op.bias is not None:
        total = call("add", dtype, total, elements.at(op.bias, (channel,)))
    return convert(total, dtype, op.tensor.dtype)


def _matmul(op: nn.MatMul, nest: Nest) -> Produced:
    depth, shape = tensor(op.x).shape[-1], op.tensor.shape
    dtype = nest.sum_type(op.tensor.dtype, depth, _SHORT_PRODUCT)
    with nest.strips(shape, len(shape) - 1, depth) as strip:
        totals = strip.accumulators(dtype, "0")
        with nest.source.loop(0, depth) as k:
            x = nest.source.define(held(dtype), _factor(nest, op.x, (*strip.first[:-1], k), dtype))
            with strip.lanes(totals) as (index, total):
                weight = _factor(nest, op.weight, (*index[:-2], k, index[-1])[-tensor(op.weight).rank :], dtype)
                _add_product(nest.source, total, dtype, x, weight)
        with strip.lanes(totals) as (index, total):
            yield index, biased(op, nest.elements, total, dtype, index[-1])


def tap_ranges(source: Source, window: nn.Window, space: Shape, position: Shape) -> list[tuple[Dim, Dim]]:
    """Gives, for each spatial axis, the range of a window's taps that miss the padding."""
    ranges = []
    for axis, (size, dilation) in enumerate(zip(space, window.dilations)):
        origin, kernel = window.input_position(axis, position[axis]), window.kernel[axis]
        first = dims.maximum(dims.ceil_div(-origin, dilation), 0) if window.before[axis] else 0
        is_padded = window.before[axis] or window.after[axis]
        stop = dims.minimum(dims.ceil_div(size - origin, dilation), kernel) if is_padded else kernel
        ranges.append((source.let(first), source.let(stop)))
    return ranges


@contextmanager
def taps(
    source: Source, window: nn.Window, position: Shape, ranges: list[tuple[Dim, Dim]]
) -> Iterator[tuple[Shape, Shape]]:
    """Loops over the window, and gives each place in the kernel with the place in the input that it reads."""
    with ExitStack() as loops:
        tap = tuple(loops.enter_context(source.loop(first, stop)) for first, stop in ranges)
        yield tap, window.input_index(position, tap)


def _channel_axis(op: nn.Spatial) -> int:
    return op.tensor.rank - 1 if op.is_channels_last else 1


def _conv(op: nn.Conv, nest: Nest) -> Produced:
    source, (outputs, *_, depth) = nest.source, tensor(op.weight).static_shape
    terms, per_group = dims.product(tensor(op.weight).shape[1:]), outputs // op.groups
    dtype = nest.sum_type(op.tensor.dtype, terms, _SHORT_PRODUCT)
    weights = nn.constant_of(op.weight)
    if weights is not None:  # With the outputs last, a strip's weights are contiguous.
        weights = np.moveaxis(weights, 0, -1)
    with nest.strips(op.tensor.shape, _channel_axis(op), terms, per_group if per_group >= 4 else None) as strip:
        batch, position, _ = op.split(strip.first)
        totals = strip.accumulators(dtype, "0")
        ranges = tap_ranges(source, op.window, op.split(tensor(op.x).shape)[1], position)
        with taps(source, op.window, position, ranges) as (tap, place), source.loop(0, depth) as k:  # noqa: SIM117
            with strip.lanes(totals) as (index, total):
                output = op.split(index)[2]
                group = output // per_group if op.groups > 1 else 0
                x = _factor(nest, op.x, op.join(batch, place, group * depth + k), dtype)
                stored = None if weights is None else nest.elements.lookup(weights, (*tap, k, output))
                _add_product(source, total, dtype, x, _factor(nest, op.weight, (output, *tap, k), dtype, stored))
        with strip.lanes(totals) as (index, total):
            yield index, biased(op, nest.elements, total, dtype, op.split(index)[2])


def _pool(op: nn.Pool, nest: Nest) -> Produced:
    source, x, area = nest.source, tensor(op.x), dims.product(op.kernel)
    if op.combine == "max":
        function, dtype, initial = "max", computed(x.dtype), c_literal(nn.extremes(x.dtype)[0], x.dtype)
    else:
        whole = I32 if dims.upper(area) << 8 * x.dtype.itemsize < 2**29 else I64
        function, dtype, initial = "add", nest.sum_type(x.dtype, area) if x.dtype.kind == "f" else whole, "0"
    with nest.strips(op.tensor.shape, _channel_axis(op) if op.is_channels_last else None, area) as strip:
        batch, position, _ = op.split(strip.first)
        totals = strip.accumulators(dtype, initial)
        ranges = tap_ranges(source, op.window, op.split(x.shape)[1], position)
        with taps(source, op.window, position, ranges) as (_, place), strip.lanes(totals) as (index, total):
            seen = convert(nest.elements.at(op.x, op.join(batch, place, op.split(index)[2])), computed(x.dtype), dtype)
            source.line(f"{total} = {call(function, dtype, total, seen)};")
        with strip.lanes(totals) as (index, total):
            yield index, total if op.combine == "max" else average(op, source, total, dtype, ranges)


def average(op: nn.Pool, source: Source, total: str, dtype: DType, ranges: list[tuple[Dim, Dim]]) -> str:
    inside = source.let(dims.product(dims.maximum(stop - first, 0) for first, stop in ranges))
    count = dims.product(op.kernel) if op.count_padding else inside
    divisor = f"({held(dtype)})({source.index(count)})"
    if dtype.kind == "f":
        return convert(call("div", dtype, total, divisor), dtype, op.tensor.dtype)
    shift = f"({held(dtype)})({source.index(count * op.offset + (count - inside) * op.tensor.zero)})"
    quotient = call("div_half_away", dtype, call("add", dtype, total, shift), divisor)
    return convert(call("sub", dtype, quotient, c_literal(op.offset, dtype)), dtype, op.tensor.dtype)


def _attention(op: nn.Attention, nest: Nest) -> Produced:
    source, elements, shape = nest.source, nest.elements, op.tensor.shape
    dtype, (length, depth) = computed(op.tensor.dtype), tensor(op.key).shape[-2:]
    source.include("loops/elementary.h")
    scores, width = nest.scratch(dtype), nest.strip_width(shape[-1])
    with nest.over(shape[:-1], length * (depth + shape[-1])) as row:
        largest = source.variable(held(dtype), "-INTA_INF")
        with source.loop(0, length) as t:
            score = source.variable(held(dtype), "0")
            with source.loop(0, depth) as k:
                query, key = elements.at(op.query, (*row, k)), elements.at(op.key, (*row[:-1], t, k))
                _add_product(source, score, dtype, query, key)
            source.line(f"{score} *= {c_literal(op.scale, dtype)};")
            if op.mask is not None:
                source.line(f"{score} += {elements.at(op.mask, (*row, t))};")
            source.line(f"{scores}[{source.index(t)}] = {score};")
            source.line(f"{largest} = {call('max', dtype, largest, score)};")
        weight_sum = source.variable(held(nest.sum_type(dtype, length)), "0")
        with source.loop(0, length) as t:
            score = f"{scores}[{source.index(t)}]"
            source.line(f"{weight_sum} += {score} = {call('exp', dtype, f'{score} - {largest}')};")
        with source.loop(0, dims.ceil_div(shape[-1], width)) as column:
            strip = nest.strip(shape, (*row, column), len(row), width)
            totals = strip.accumulators(dtype, "0")
            with source.loop(0, length) as t:
                share = source.define(held(dtype), f"{scores}[{source.index(t)}] / ({held(dtype)}){weight_sum}")
                with strip.lanes(totals) as (index, total):
                    _add_product(source, total, dtype, share, elements.at(op.values, (*row[:-1], t, index[-1])))
            with strip.lanes(totals) as (index, total):
                yield index, convert(total, dtype, op.tensor.dtype)


PRODUCERS: Mapping[type[Op], Producer] = {nn.MatMul: _matmul, nn.Conv: _conv, nn.Pool: _pool, nn.Attention: _attention}
