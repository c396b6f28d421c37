"""The stateless operators of TFLite Micro's signal library, matched bit for bit."""

from __future__ import annotations

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import F64, I16, I32, I64, U32, U64
from intarsia.importers.common import fourier, movement
from intarsia.importers.rules import shape_of
from intarsia.importers.tflite.fixed import bit_length
from intarsia.importers.tflite.integer_fft import IntegerFft
from intarsia.importers.tflite.node import Node, Rules

_LOG_SEGMENTS = 128
_SNR_BITS, _PCAN_BITS = 12, 6
"""The fractional bits of PCAN's signal-to-noise ratio, and of its result."""


def left(b: nn.Builder, x: Value, bits: nn.Operand) -> Value:
    return b.apply(nn.ShiftLeft, x, bits)


def right(b: nn.Builder, x: Value, bits: nn.Operand) -> Value:
    return b.apply(nn.ShiftRight, x, bits)


def low_word(b: nn.Builder, x: Value) -> Value:
    """Keeps the low 32 bits of a 64-bit value."""
    return b.apply(nn.And, x, 2**32 - 1)


def _window(n: Node) -> Value:
    b = n.b
    product = right(b, b.mul(b.cast(n[0], I32), b.cast(n[1], I32)), n.operator.named_options["shift"])
    return b.cast(b.clamp(product, -(2**15), 2**15 - 1), I16)


def _auto_scale(n: Node) -> list[Value]:
    """Shifts the samples left for as long as the largest fits, and gives the shift too."""
    b, x = n.b, n.b.cast(n[0], I32)
    largest = b.reduce(b.apply(nn.Abs, x), "max", range(tensor(x).rank), keep=False)
    bits = b.cast(b.clamp(b.sub(15, bit_length(b, b.cast(largest, I64))), 0), I32)
    return [b.cast(left(b, x, bits), I16), bits]


def _fft(n: Node) -> Value:
    b, length, inverse = n.b, n.operator.named_options["fft_length"], n.operator.kind == "SignalIrfft"
    *batch, count = shape_of(n[0])
    x = movement.pad_axis(b, b.reshape(n.plain(n[0]), (-1, count)), 1, 0, length + 2 * inverse - count)
    if tensor(x).dtype.kind == "f":
        y = fourier.transform(b, b.reshape(x, (shape_of(x)[0], -1, 1 + inverse)), 1, length, inverse, onesided=True)
    else:
        y = IntegerFft(b, tensor(x).dtype, length, inverse).apply(x)
    return b.reshape(y, (*batch, -1))


def _energy(n: Node) -> Value:
    b, options = n.b, n.operator.named_options
    start, end, (bins,) = options["start_index"], options["end_index"], n.output.shape
    energy = fourier.power(b, b.slice(b.reshape(b.cast(n[0], I32), (-1, 2)), 0, start, end - start))
    return movement.pad_axis(b, b.cast(energy, U32), 0, start, bins - end)


def _filter_bank(n: Node) -> Value:
    """Each band of bins adds to its own channel by its weights, and to the next by its complementary weights."""
    b, channels = n.b, n.operator.named_options["num_channels"]
    weights, complements = n.array(1), n.array(2)
    bin_starts, weight_starts, widths = (n.array(index)[: channels + 1, None].astype(I64) for index in (3, 4, 5))
    offsets = np.arange(widths.max())
    bins, places = ((starts + offsets) * (offsets < widths) for starts in (bin_starts, weight_starts))
    own, following = (table[places] * (offsets < widths) for table in (weights, complements))
    seen = b.cast(b.gather(n[0], b.constant(np.hstack([bins[1:], bins[:-1]]), I32)), U64)
    return b.reduce(b.mul(seen, b.constant(np.hstack([own[1:], following[:-1]]).astype(U64))), "sum", [1], keep=False)


def _square_root(n: Node) -> Value:
    """Rounds to the nearest integer that has half the operand's width. A double's root is at most one off."""
    b, x = n.b, n[0]
    root = b.cast(b.cast(b.apply(nn.Sqrt, b.cast(x, F64)), U32), U64)
    root = b.sub(root, b.cast(b.less(x, b.mul(root, root)), U64))
    root = b.add(root, b.cast(b.less(root, b.sub(x, b.mul(root, root))), U64))
    root = b.select(b.less(x, 2**32), b.clamp(root, high=2**16 - 1), b.clamp(root, high=2**32 - 1))
    return right(b, b.cast(root, U32), b.cast(b.reshape(n[1], ()), U32))


def _normalized(b: nn.Builder, x: Value, length: Value, bits: int) -> Value:
    """Gives the `bits` bits that follow the leading one of a number with `length` bits."""
    return b.apply(nn.And, right(b, left(b, x, bits + 1), length), 2**bits - 1)


def _log(n: Node) -> Value:
    """Takes a binary logarithm in Q16, as a straight line between powers of two plus a tabulated correction."""
    b, options = n.b, n.operator.named_options
    x = low_word(b, left(b, b.cast(n[0], I64), options["input_correction_bits"]))
    length, steps = bit_length(b, x), np.arange(_LOG_SEGMENTS + 1) / _LOG_SEGMENTS
    fraction, corrections = _normalized(b, x, length, 16), np.rint(2**16 * (np.log2(1 + steps) - steps))
    segment, within = right(b, fraction, 9), b.apply(nn.And, fraction, 2**9 - 1)
    base, slope = (b.gather(b.constant(table, I64), segment) for table in (corrections, np.diff(corrections)))
    binary = b.add(b.add(left(b, b.sub(length, 1), 16), fraction), b.add(base, right(b, b.mul(slope, within), 16)))
    natural = right(b, b.add(b.mul(binary, round(2**16 * np.log(2))), 2**15), 16)
    scaled = right(b, low_word(b, b.add(b.mul(natural, options["output_scale"]), 2**15)), 16)
    return b.cast(b.select(b.less(1, x), b.clamp(scaled, high=2**15 - 1), 0), I16)


def _pcan(n: Node) -> Value:
    """Multiplies by a gain that falls with the noise, from a table with a parabola for each power of two."""
    b, (x, noise, table) = n.b, (n.b.cast(value, I64) for value in n.inputs)
    length = bit_length(b, noise)
    fraction, row = _normalized(b, noise, length, 10), b.clamp(b.sub(b.mul(length, 4), 6), 0)
    constant, linear, quadratic = (b.gather(table, b.add(row, term)) for term in range(3))
    rise = b.cast(b.mul(b.add(right(b, b.mul(quadratic, fraction), 5), left(b, linear, 5)), fraction), I32)
    curve = b.cast(b.cast(b.add(b.cast(right(b, b.add(rise, 2**14), 15), I64), constant), I16), I64)
    gain = b.select(b.less(2, noise), curve, b.gather(table, b.clamp(noise, high=2)))
    product = b.mul(b.cast(x, U64), b.cast(low_word(b, gain), U64))
    ratio = b.cast(right(b, product, n.operator.named_options["snr_shift"]), U32)
    squared = right(b, b.mul(ratio, ratio), 2 + 2 * _SNR_BITS - _PCAN_BITS)
    return b.select(
        b.less(ratio, 2 << _SNR_BITS), squared, b.sub(right(b, ratio, _SNR_BITS - _PCAN_BITS), 1 << _PCAN_BITS)
    )


RULES: Rules = {
    "SignalWindow": _window,
    "SignalFftAutoScale": _auto_scale,
    "SignalRfft": _fft,
    "SignalIrfft": _fft,
    "SignalEnergy": _energy,
    "SignalFilterBank": _filter_bank,
    "SignalFilterBankSquareRoot": _square_root,
    "SignalFilterBankLog": _log,
    "SignalPCAN": _pcan,
}
