"""Writes `nn.fixed_softmax`, step for step, in TOSA's 32-bit arithmetic."""

from __future__ import annotations

from intarsia.dialects import nn, npu
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.nn import fixed_point
from intarsia.dialects.types import I8, I32, Payload
from intarsia.lowering.npu.writer import TosaWriter

MAX_LENGTH = 4095
"""Past this, the sum of a row's exponentials may not fit."""


def softmax(w: TosaWriter, op: nn.FixedSoftmax) -> Value:
    of = tensor(op.x)
    x = w.take(op.x, (1, 1, of.max_bytes // of.static_shape[-1], of.static_shape[-1]))
    below = w.apply(npu.Sub, w.moved(w.emit(npu.ReduceMax(x, 3)), I32), w.moved(x, I32))
    powers = _powers(w, w.moved(below, I8, (0, -128)), op)
    total = w.emit(npu.ReduceSum(w.apply(npu.ArithmeticRightShift, powers, 12), 3))
    headroom = w.emit(npu.Clz(total))
    half = w.apply(npu.LogicalLeftShift, total, w.apply(npu.Sub, headroom, 1))
    share = w.apply(npu.Mul, powers, _reciprocal(w, half), shift=31)
    shift = w.apply(npu.Sub, 35, headroom)
    if of.static_shape[-1] >= 512:  # A shift is at most 31, so a longer one takes two steps.
        excess = w.apply(npu.Maximum, w.apply(npu.Sub, shift, 31), 0)
        share, shift = w.apply(npu.ArithmeticRightShift, share, excess), w.apply(npu.Minimum, shift, 31)
    return w.moved(w.apply(npu.ArithmeticRightShift, share, shift), I8, (0, -128))


def _powers(w: TosaWriter, index: Value, op: nn.FixedSoftmax) -> Value:
    """Looks up 32-bit exponentials. A TOSA table holds bytes, so each is assembled from four lookups."""

    def byte(shift: int) -> Value:
        entries = ((op.powers.array >> shift & 255) - 128).astype(I8)
        return w.moved(w.emit(npu.Table(index, Payload(entries))), I32, (-128, 0))

    powers = byte(0)
    for shift in (8, 16, 24):
        powers = w.apply(npu.Add, powers, w.apply(npu.LogicalLeftShift, byte(shift), shift))
    return powers


def _reciprocal(w: TosaWriter, half: Value) -> Value:
    """Builds the operators that compute `fixed_point.reciprocal`."""
    start, slope = (fixed_point.constant(real) for real in fixed_point.FIRST_ESTIMATE)
    estimate = w.apply(npu.Add, w.apply(npu.Mul, half, slope, shift=31), start)
    for _ in range(3):
        error = w.apply(npu.Sub, 2**29, w.apply(npu.Mul, half, estimate, shift=31))
        estimate = w.apply(npu.Add, estimate, w.apply(npu.Mul, w.apply(npu.Mul, estimate, error, shift=31), 4))
    return w.apply(npu.Add, w.apply(npu.Minimum, estimate, 2**30), w.apply(npu.Minimum, estimate, 2**30 - 1))
