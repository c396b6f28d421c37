"""Elementwise integer ops in 32-bit words: `cpu.micro_map`, and the epilogues of layers, such as a residual add."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.literals import c_literal
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.kernel import computed
from intarsia.dialects.types import DTYPE_NAMES, I32


def generate(kernel: cpu.MicroMap, source: KernelSource) -> None:
    ops, result = computed(kernel), tensor(kernel.outputs[0])
    if has_rows(ops):
        with source.loop(0, dims.product(result.shape[:-1])) as row:
            write_run(source, ops, {}, row * result.shape[-1], result.shape[-1])
    else:
        write_run(source, ops, {}, 0, result.size)


def has_rows(ops: Sequence[Op]) -> bool:
    """Checks whether an operand is a broadcast row, in which case a run may not span several rows."""
    return any(tensor(value).size not in (1, ops[-1].tensor.size) for op in ops for value in op.operands)


def write_run(source: KernelSource, ops: Sequence[Op], given: Mapping[Value, str], start: Dim, count: Dim) -> None:
    """Computes `count` elements of the result from `start`. `given` has pointers to some values' elements there."""
    source.include("micro/include/words.h")
    words, result = cpu.Words.of(ops), source.kernel.outputs[0]
    assert words is not None
    name, total = source.fresh("i"), source.index(count)
    with source.block(f"for (inta_index {name} = 0; {name} < {total}; {name} += MICRO_LANES)"):
        lanes = _Lanes(source, words, "4" if count % 4 == 0 else f"{total} - {name}")
        for value in (*(value for op in ops for value in op.operands), result):
            if (value not in words.ranges and tensor(value).size != 1) or value in given:
                is_whole = tensor(value).size == tensor(result).size
                pointer = given.get(value) or f"{source.pointer(value)} + ({source.index(start * is_whole)})"
                lanes.names[value] = lanes.load(value, f"{pointer} + {name}")
        for op in ops:
            lanes.names[op.value] = source.define("micro_words", lanes.compute(op))
        place = f"{source.result(0)} + ({source.index(start)}) + {name}"
        source.line(f"micro_store_{_suffix(result)}({place}, {lanes.at(result)}, {lanes.left});")


class _Lanes:
    def __init__(self, source: KernelSource, words: cpu.Words, left: str) -> None:
        self.source, self.words, self.left = source, words, left
        self.names: dict[Value, str] = {}

    def load(self, value: Value, address: str) -> str:
        return self.source.define("micro_words", f"micro_load_{_suffix(value)}({address}, {self.left})")

    def at(self, value: Value) -> str:
        if value in self.names:
            return self.names[value]
        array = nn.constant_of(value)
        return f"micro_splat({f'*{self.source.pointer(value)}' if array is None else c_literal(array.flat[0], I32)})"

    def compute(self, op: Op) -> str:
        x, *others = map(self.at, op.operands)
        match op:
            case nn.Rescale():
                return _clamped(self._rescaled(op, x), self.words.unsaturated(op), nn.extremes(op.result.dtype))
            case nn.Clamp():
                return _clamped(x, self.words.range_of(op.x), op.bounds)
            case nn.Table():
                index = f"micro_offset({x}, {-np.iinfo(tensor(op.x).dtype).min})"
                return f"micro_look_up_{_suffix(op.value)}({self.source.constant(op.entries.array)}, {index})"
        return f"micro_{op.kind}({x}, {others[0]})"

    def _rescaled(self, op: nn.Rescale, x: str) -> str:
        steps = self.words.rescale(op)
        assert steps is not None
        left, multiplier, right = (int(each.item()) for each in (steps.left, steps.multipliers, steps.right))
        if zero := tensor(op.x).zero:
            x = f"micro_offset({x}, {-zero})"
        if left >= 2 and multiplier == 2**30:
            x = f"micro_shift_left({x}, {left - 2})"
        elif left:  # The multiply's own rounding is then the only one.
            x = f"micro_scale(micro_shift_left({x}, {left - 1}), {multiplier}, 1)"
        else:
            x = f"micro_scale({x}, {multiplier}, {int(steps.rounds_twice)})"
            if steps.rounds_twice and np.iinfo(op.result.dtype).min < op.result.zero:
                x = f"micro_lean_away({x})"
            x = f"micro_shift_round({x}, {right})"
        return f"micro_offset({x}, {op.result.zero})" if op.result.zero else x


def _clamped(x: str, known: tuple[int, int], bounds: tuple[float, float]) -> str:
    if known[0] < bounds[0]:
        x = f"micro_max({x}, micro_splat({c_literal(bounds[0], I32)}))"
    if max(known[1], bounds[0]) > bounds[1]:
        x = f"micro_min({x}, micro_splat({c_literal(bounds[1], I32)}))"
    return x


def _suffix(value: Value) -> str:
    return DTYPE_NAMES[tensor(value).dtype]
